//! `config/monitoring` against a real Prometheus that scrapes a whole pool, whose pods the kubelet's stand-in runs.

use std::{fs, process::Command};

use anyhow::ensure;
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::LabelSelector};
use kube::{Api, ResourceExt, api::ListParams, core::Selector};
use lab::{ControlPlane, FileServer, Process, Scratch, StandIn, gguf};
use serde_json::{Value, json};

use crate::pool::outcome;

/// The objects of `config/monitoring`, as kubectl builds them.
struct Shipped(Vec<Value>);

impl Shipped {
    async fn build(plane: &ControlPlane) -> Self {
        let yaml = plane.kubectl(&["kustomize", lab::repo_path("config/monitoring").to_str().unwrap()]).await.unwrap();
        Self(serde_saphyr::from_multiple(&yaml).unwrap())
    }

    fn get(&self, kind: &str) -> &Value {
        self.0.iter().find(|object| object["kind"] == kind).unwrap()
    }

    /// The scrape jobs that the Prometheus Operator would make of the monitors, at the stand-in's addresses.
    async fn jobs(&self, plane: &ControlPlane, node: &StandIn) -> Vec<Value> {
        let (service, by_service) = (self.get("Service"), &self.get("ServiceMonitor")["spec"]);
        assert_eq!(by_service["selector"]["matchLabels"], service["metadata"]["labels"]);
        let by_pod = &self.get("PodMonitor")["spec"];
        let (pods, mut jobs) = (Api::<Pod>::all(plane.client().await.unwrap()), Vec::new());
        for (selector, endpoint) in [
            (json!({"matchLabels": service["spec"]["selector"]}), &by_service["endpoints"][0]),
            (by_pod["selector"].clone(), &by_pod["podMetricsEndpoints"][0]),
        ] {
            let selector = Selector::try_from(serde_json::from_value::<LabelSelector>(selector).unwrap()).unwrap();
            for pod in pods.list(&ListParams::default().labels_from(&selector)).await.unwrap() {
                let (namespace, name) = (pod.namespace().unwrap(), pod.name_any());
                let mut ports = pod.spec.unwrap().containers.into_iter().flat_map(|c| c.ports.unwrap_or_default());
                let port = ports.find(|port| json!(port.name) == endpoint["port"]).unwrap().container_port;
                let url = lab::eventually("the pod runs", async || node.pod_url(&namespace, &name, port as u16)).await;
                let targets = json!({"targets": [url.strip_prefix("http://")], "labels": {"namespace": namespace}});
                let honor_labels = endpoint["honorLabels"] == true;
                jobs.push(json!({"job_name": name, "honor_labels": honor_labels, "static_configs": [targets]}));
            }
        }
        jobs
    }

    fn dashboard_queries(&self) -> Vec<String> {
        let dashboard = self.get("ConfigMap")["data"]["dashboard.json"].as_str().unwrap();
        let variables = [("$namespace", "default"), ("$pool", "default"), ("$model", ".*"), ("$__rate_interval", "1m")];
        let dashboard = variables.iter().fold(dashboard.to_owned(), |text, (name, value)| text.replace(name, value));
        let panels = serde_json::from_str::<Value>(&dashboard).unwrap()["panels"].take();
        panels.as_array().unwrap().iter().flat_map(|panel| crate::names::column(&panel["targets"], "expr")).collect()
    }
}

struct Prometheus {
    process: Process,
    url: String,
}

impl Prometheus {
    fn start(scratch: &Scratch, jobs: &[Value], rules: &Value) -> Self {
        let global = json!({"scrape_interval": "1s", "evaluation_interval": "1s"});
        let config = json!({"global": global, "scrape_configs": jobs, "rule_files": ["rules.yaml"]});
        fs::write(scratch.join("prometheus.yml"), config.to_string()).unwrap();
        fs::write(scratch.join("rules.yaml"), rules.to_string()).unwrap();
        let address = format!("127.0.0.1:{}", lab::free_port());
        let mut command = Command::new(lab::tools::debian("prometheus", "prometheus").unwrap());
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address", &address]);
        let process = Process::spawn(command.current_dir(scratch.join("")), scratch.join("prometheus.log")).unwrap();
        Self { process, url: format!("http://{address}") }
    }

    /// Waits until the query has a result, and keeps `traffic` going meanwhile.
    async fn finds(&self, query: &str, traffic: impl AsyncFn()) {
        let http = lab::http();
        let found = async || {
            let request = http.get(format!("{}/api/v1/query", self.url)).query(&[("query", query)]);
            if lab::json_of(request).await?["data"]["result"][0].is_null() {
                traffic().await;
                anyhow::bail!("no result");
            }
            Ok(())
        };
        self.process.wait_until(query, found).await.unwrap();
    }
}

#[tokio::test]
async fn every_panel_has_data_and_a_failing_model_raises_its_alerts() -> anyhow::Result<()> {
    let (plane, scratch) = (ControlPlane::start_with_controllers().await?, Scratch::new("monitoring")?);
    let node = StandIn::start(&plane, env!("CARGO_BIN_EXE_modelshard")).await?;
    plane.install("modelshard").await?;
    gguf::Model::llama().write(scratch.join("good.gguf"))?;
    fs::write(scratch.join("bad.gguf"), "<html>")?;
    let files = FileServer::start(&scratch)?;
    let model = |name: &str| json!({"model": {"storageUri": files.url(&format!("{name}.gguf"))}});
    for (kind, name, spec) in [
        ("ModelPool", "default", json!({"sources": [{"prefix": files.url("")}]})),
        ("TrainedModel", "good", model("good")),
        ("TrainedModel", "bad", model("bad")),
    ] {
        let metadata = json!({"name": name});
        let object = json!({"apiVersion": "modelshard.dev/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec});
        plane.apply(&object.to_string()).await?;
    }
    let (url, http) = (node.service_url("default", "default-gateway", 11434)?, lab::http());
    lab::eventually("the good model answers", async || gguf::signature(&url, "good").await).await;
    let traffic = async || {
        for (model, status) in [("good", 200), ("bad", 503), ("unknown", 404)] {
            let body = json!({"model": model, "prompt": "a", "stream": false, "options": {"num_predict": 1}});
            assert_eq!(outcome(http.post(format!("{url}/api/generate")).json(&body)).await.0, status);
        }
    };

    let shipped = Shipped::build(&plane).await;
    let rules = &shipped.get("PrometheusRule")["spec"];
    let prometheus = Prometheus::start(&scratch, &shipped.jobs(&plane, &node).await, rules);
    let queries = shipped.dashboard_queries();
    ensure!(queries.len() > 10);
    for query in &queries {
        prometheus.finds(query, &traffic).await;
    }
    let text = rules.to_string();
    for metric in text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| word.starts_with("modelshard_"))
    {
        prometheus.finds(metric, &traffic).await;
    }
    for query in [
        r#"ALERTS{alertname="ModelshardRequestsFailing", namespace="default", pool="default", model="bad"}"#,
        r#"ALERTS{alertname="ModelshardModelsNotServed", namespace="default", pool="default", state="failed"}"#,
        "count(ALERTS) == 2",
        "min(up) == 1",
    ] {
        prometheus.finds(query, &traffic).await;
    }
    Ok(())
}
