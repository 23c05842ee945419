//! Installing modelshard from the repository's own manifests.

use anyhow::Result;
use serde_json::json;

use crate::{Access, repo_path};

/// Where `config/` puts the controller.
pub const CONTROLLER_NAMESPACE: &str = "modelshard-system";

impl Access {
    /// `kubectl apply -k config` with `image` for the modelshard image. Waits until the controller is ready.
    pub async fn install(&self, image: &str) -> Result<()> {
        let manifests = self.kubectl(&["kustomize", &repo_path("config").to_string_lossy()]).await?;
        let manifests = ["image", "value"]
            .iter()
            .fold(manifests, |text, key| text.replace(&format!("{key}: modelshard\n"), &format!("{key}: {image}\n")));
        self.kubectl_with_input(&["apply", "--server-side", "--force-conflicts", "-f", "-"], &manifests).await?;
        let timeout = format!("--timeout={:?}", crate::patience());
        self.kubectl(&["-n", CONTROLLER_NAMESPACE, "rollout", "status", "deployment", &timeout]).await.map(drop)
    }

    /// Applies `config/samples` in a namespace. With `hub`, `hf://` means that mirror.
    pub async fn apply_samples(&self, namespace: &str, hub: Option<&str>) -> Result<()> {
        let pool = std::fs::read_to_string(repo_path("config/samples/pool.yaml"))?;
        let mut pool: serde_json::Value = serde_saphyr::from_str(&pool)?;
        if let Some(endpoint) = hub {
            pool["spec"]["sources"] = json!([{"prefix": "hf://", "endpoint": endpoint}]);
        }
        let models = std::fs::read_to_string(repo_path("config/samples/models.yaml"))?;
        self.apply_in(namespace, &pool.to_string()).await?;
        self.apply_in(namespace, &models).await.map(drop)
    }
}
