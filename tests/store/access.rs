//! Credentials go to their own prefix only, and loopback is closed unless listed.

use serde_json::json;

use crate::{
    fixture::{Setup, Store, gguf},
    resolving::staged,
    stage::Stage,
};

async fn with_token_for(stage: &Stage, other: &Stage) -> Store {
    let source = json!({"prefix": stage.url("team"), "secretRef": {"name": "team"}});
    let setup = Setup::new().source(source).listing(&stage.url("")).listing(&other.url(""));
    setup.secret("team", &[("token", "first-secret")]).start().await
}

#[tokio::test]
async fn a_credential_stays_inside_its_prefix_through_redirects() {
    let (stage, other) = (Stage::start().await, Stage::start().await);
    let store = with_token_for(&stage, &other).await;
    let private = stage.put_private("team/m", gguf(1), "Bearer first-secret");
    let sibling = stage.put("team-b/m", gguf(1));
    let back = other.redirect("back", stage.put("team/public", gguf(1)));
    for (name, url) in [
        ("inside", stage.redirect("team/inside", private)),
        ("sibling", sibling.clone()),
        ("sideways", stage.redirect("team/sideways", sibling)),
        ("away-and-back", stage.redirect("team/away", back)),
    ] {
        store.add(name, &url).await;
        store.expect_weights(name, &gguf(1)).await;
    }
    let outside = [stage.calls("team-b/m"), other.calls("back"), stage.calls("team/public")].concat();
    assert_eq!(outside.iter().map(|call| call.header("authorization")).collect::<Vec<_>>(), [""; 4]);
}

#[tokio::test]
async fn a_rotated_secret_takes_effect_by_itself() {
    let (stage, other) = (Stage::start().await, Stage::start().await);
    let store = with_token_for(&stage, &other).await;
    store.add("m", &stage.put_private("team/m", gguf(1), "Bearer second-secret")).await;
    store.expect_failure("m", "AccessDenied", "spec.sources").await;
    store.assert_never_shows("-secret").await;
    store.setup.write_secret("team", &[("token", "second-secret")]);
    store.expect_weights("m", &gguf(1)).await;
}

#[tokio::test]
async fn a_signed_query_reaches_the_server_and_nothing_else() {
    let (stage, store) = staged().await;
    let urls = [stage.put("good", gguf(1)), stage.url("absent"), stage.redirect("loop", stage.url("loop?sig=hush"))];
    for (name, url) in ["good", "absent", "loop"].into_iter().zip(urls) {
        store.add(name, &format!("{}?sig=hush", url.replace("://", "://me:hush@"))).await;
    }
    store.expect_weights("good", &gguf(1)).await;
    store.expect_failure("absent", "NotFound", &stage.url("absent ")).await;
    store.expect_failure("loop", "Unavailable", "in a loop").await;
    assert_eq!(stage.calls("good")[0].uri.query(), Some("sig=hush"));
    store.assert_never_shows("hush").await;
}

#[tokio::test]
async fn unlisted_loopback_is_never_asked_by_any_scheme_or_redirect() {
    let ((stage, store), unlisted) = (staged().await, Stage::start().await);
    let url = unlisted.put("m.gguf", gguf(1));
    for (name, uri) in [
        ("direct", url.clone()),
        ("named", url.replace("127.0.0.1", "localhost")),
        ("redirected", stage.redirect("m.gguf", url)),
        ("registry", format!("oci://{}/m", unlisted.address)),
    ] {
        store.add(name, &uri).await;
        assert!(store.expect_failure(name, "NotAllowed", "list it in the pool's spec.sources").await.permanent);
    }
    assert!(unlisted.calls("m.gguf").is_empty() && unlisted.calls("v2/m/manifests/latest").is_empty());
}

#[tokio::test]
async fn a_mirror_stands_in_for_a_host_once_its_secret_exists() {
    let stage = Stage::start().await;
    stage.put_private("mirror/team/m.gguf", gguf(1), "Basic bWU6cHc=");
    let source = json!({"prefix": "https://models.invalid/team/", "endpoint": stage.url("mirror"), "secretRef": {"name": "late"}});
    let store = Setup::new().source(source).start().await;
    store.add("m", "https://models.invalid/team/m.gguf").await;
    assert!(!store.expect_failure("m", "Unavailable", "the Secret late").await.permanent);
    store.setup.write_secret("late", &[("username", "me"), ("password", "pw")]);
    store.expect_weights("m", &gguf(1)).await;
}
