//! A source that is missing, is no model or never finishes harms nothing else.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Event;
use kube::ResourceExt;
use kube::api::ListParams;
use lab::eventually;
use lab::gguf::Model;
use serde_json::json;

use crate::site::scenario;

#[tokio::test]
async fn a_missing_file_is_named_and_the_model_recovers_when_it_appears() -> Result<()> {
    scenario(async |site| {
        site.apply_pool(json!({})).await?;
        site.apply_model("late", &site.files.url("late.gguf")).await?;
        site.until_ready_is("late", "failing with a 404", |ready| !ready.holds() && ready.message.contains("404"))
            .await;
        eventually("an Event says so too", async || {
            let about_it = ListParams::default().fields("involvedObject.name=late,type=Warning");
            let events = site.api::<Event>().list(&about_it).await?;
            ensure!(events.iter().filter_map(|event| event.message.as_ref()).any(|message| message.contains("404")));
            Ok(())
        })
        .await;

        Model::llama().seed(1).write(site.folder.join("late.gguf"))?;
        site.assert_serves("late", 1).await
    })
    .await
}

#[tokio::test]
async fn a_web_page_among_nine_models_does_not_hold_up_a_new_pod() -> Result<()> {
    scenario(async |site| {
        site.apply_pool(json!({"shard": {"memory": "2Gi"}})).await?;
        std::fs::write(site.folder.join("page.gguf"), "<!DOCTYPE html><title>Sign in</title>")?;
        site.apply_model("page", &site.files.url("page.gguf")).await?;
        for seed in 0..9 {
            site.apply_model(&format!("m{seed}"), &site.publish(seed)?).await?;
        }
        for seed in 0..9 {
            site.until_ready(&format!("m{seed}")).await;
        }
        let [old] = &site.pods("shard").await?[..] else { panic!("nine tiny models take one shard") };

        site.kubectl(&["delete", "pod", &old.name_any(), "--timeout=2m"]).await?;
        site.kubectl(&["rollout", "status", "deployment/default-0", "--timeout=2m"]).await?;
        for seed in 0..9 {
            site.assert_serves(&format!("m{seed}"), seed).await?;
        }
        site.until_ready_is("page", "refused", |ready| !ready.holds() && ready.message.contains("GGUF")).await;
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_model_deleted_while_it_downloads_frees_its_name_at_once() -> Result<()> {
    scenario(async |site| {
        site.apply_pool(json!({})).await?;
        Model::llama().mebibytes(8).write(site.folder.join("slow.gguf"))?;
        site.files.stall("slow.gguf");
        site.apply_model("bot", &site.files.url("slow.gguf")).await?;
        eventually("the download starts", async || site.files.requests_for("slow.gguf") > 0).await;

        site.kubectl(&["delete", "tm/bot", "--wait=false"]).await?;
        assert_eq!(site.kubectl(&["get", "tm", "-o", "name"]).await?, "");
        site.apply_model("bot", &site.publish(1)?).await?;
        site.assert_serves("bot", 1).await
    })
    .await
}
