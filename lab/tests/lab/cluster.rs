use anyhow::Result;
use lab::{Cluster, Scratch, eventually, http};

/// Fetches a file from the test onto a claim, and serves it from there.
const RELAY: &str = "
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: relay}
spec: {selector: {app: relay}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: v1
kind: Pod
metadata: {name: relay, labels: {app: relay}}
spec:
  nodeSelector: {kubernetes.io/hostname: NODE}
  securityContext: {runAsNonRoot: true, runAsUser: 4321, seccompProfile: {type: RuntimeDefault}}
  volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
  containers:
  - name: relay
    image: IMAGE
    command: [sh, -c, 'cd /data && wget SOURCE && httpd -f -p 8080']
    volumeMounts: [{name: data, mountPath: /data}]
    securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
";

#[tokio::test]
async fn a_restricted_pod_runs_on_a_second_node_with_storage_services_and_dns() -> Result<()> {
    let Some(cluster) = Cluster::start(&[]).await? else { return Ok(()) };
    let _inside = cluster.enter()?;
    let node = cluster.add_node().await?;
    let folder = Scratch::new("test")?;
    std::fs::write(folder.join("greeting"), "hello")?;
    let files = cluster.serve(&folder)?;
    let namespace = cluster.restricted_namespace().await?;
    let relay = RELAY.replace("NODE", &node).replace("IMAGE", Cluster::OLLAMA_IMAGE);
    let relay = relay.replace("SOURCE", &files.url("greeting"));
    eventually("the pod is admitted", async || cluster.apply_in(&namespace, &relay).await).await;

    let url = cluster.service_url(&namespace, "relay", 80).await? + "/greeting";
    let get = async || http().get(&url).timeout(std::time::Duration::from_secs(2)).send().await?.text().await;
    assert_eq!(eventually("the Service answers", get).await, "hello");
    let look_up = ["exec", "-n", &namespace, "relay", "--", "nslookup", "kubernetes.default.svc.cluster.local."];
    assert!(cluster.kubectl(&look_up).await?.contains("10.96.0.1"));
    Ok(())
}
