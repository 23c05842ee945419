use anyhow::{Result, ensure};
use lab::{ControlPlane, StandIn, eventually, http, json_of};

/// An Ollama behind a Service, and a shell that says what it sees.
const WORKLOAD: &str = r#"
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {selector: {app: web}, ports: [{port: 80, targetPort: http}]}
---
apiVersion: v1
kind: Pod
metadata: {name: web, labels: {app: web}}
spec:
  volumes: [{name: keys, secret: {secretName: keys, optional: true}}]
  initContainers:
  - name: ollama
    image: ollama
    restartPolicy: Always
    command: [ollama, serve]
    env: [{name: OLLAMA_HOST, value: "127.0.0.1:8080"}, {name: OLLAMA_NO_CLOUD, value: "1"}]
    ports: [{name: http, containerPort: 8080}]
    readinessProbe: {httpGet: {port: http, path: /}}
  containers:
  - name: shell
    image: shell
    command: [sh, -c]
    args:
    - |
      trap 'sleep 1; curl -s --noproxy "*" "http://$SIDECAR"; exit' TERM
      echo "$NAME sees $SERVICE, and has ${KUBECONFIG##*.}"
      while :; do cat "$SECRETS/keys/first" 2>/dev/null; sleep 0.1; done
    volumeMounts: [{name: keys, mountPath: /secrets/keys}]
    env:
    - {name: NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
    - {name: SIDECAR, value: "127.0.0.1:8080"}
    - {name: SERVICE, value: "http://web.default.svc:80"}
    - {name: SECRETS, value: /secrets}
"#;

#[tokio::test]
async fn a_pod_lives_as_under_a_kubelet() -> Result<()> {
    let plane = ControlPlane::start_with_controllers().await?;
    let node = StandIn::start(&plane, "unused").await?;
    plane.apply(WORKLOAD).await?;
    let said = |text: &str| node.log("default", "web", "shell").contains(text);
    let url = node.service_url("default", "web", 80)?;
    eventually("the Service answers", async || json_of(http().get(format!("{url}/api/version"))).await).await;
    eventually("variables are rewritten", async || said(&format!("web sees {url}, and has kubeconfig"))).await;

    plane.kubectl(&["create", "secret", "generic", "keys", "--from-literal=first=sesame"]).await?;
    eventually("a late Secret arrives", async || said("sesame")).await;

    let sidecar = node.pid("default", "web", "ollama").unwrap();
    assert!(std::process::Command::new("sh").args(["-c", &format!("kill -KILL {sidecar}")]).status()?.success());
    eventually("the sidecar is restarted", async || {
        let state = "jsonpath={.status.initContainerStatuses[0]['restartCount','ready']}";
        let state = plane.kubectl(&["get", "pod/web", "-o", state]).await?;
        ensure!(state == "1 true", state);
        Ok(())
    })
    .await;

    plane.kubectl(&["delete", "pod/web", "--timeout=2m"]).await?;
    assert!(said("Ollama is running"), "the sidecar outlives the main container");
    Ok(())
}
