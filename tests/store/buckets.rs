//! `s3://` against SeaweedFS, and `gs://` and workload identity against stand-ins. Every source has an endpoint, and
//! the store's environment is empty, so nothing looks for a cloud.

use std::process::Command;

use axum::Json;
use lab::{Process, Scratch, free_port, tools};
use serde_json::json;

use crate::{
    fixture::{Setup, gguf, write},
    stage::Stage,
};

struct S3 {
    endpoint: String,
    filer: String,
    process: Process,
    _files: Scratch,
}

impl S3 {
    fn start() -> Self {
        let files = Scratch::new("s3").unwrap();
        let credentials = json!([{"accessKey": "key", "secretKey": "s3-secret"}]);
        let identities =
            json!({"identities": [{"name": "team", "credentials": credentials, "actions": ["Read", "List"]}]});
        write(&files.join("s3.json"), identities.to_string());
        let mut command = Command::new(tools::conda("seaweedfs", "weed").unwrap());
        command.current_dir(&files).env_clear().env("HOME", &*files).env("TMPDIR", &*files);
        command.args(["server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]);
        command.args([
            "-master.peers=none",
            "-master.volumeSizeLimitMB=16",
            "-volume.max=32",
            "-volume.minFreeSpace=0",
        ]);
        command.args([
            "-s3",
            "-s3.config=s3.json",
            "-s3.port.iceberg=0",
            "-s3.localSocket=s3.sock",
            "-filer.localSocket=filer.sock",
        ]);
        let [_, _, filer, endpoint] = ["master", "volume", "filer", "s3"].map(|part| {
            let port = free_port();
            command.arg(format!("-{part}.port={port}")).arg(format!("-{part}.port.grpc={}", free_port()));
            format!("http://127.0.0.1:{port}")
        });
        Self { endpoint, filer, process: Process::spawn(&mut command, files.join("log")).unwrap(), _files: files }
    }

    async fn put(&self, path: &str, bytes: &[u8]) {
        let put = async || {
            lab::http().get(&self.endpoint).send().await?;
            let request = lab::http().put(format!("{}/buckets/{path}", self.filer)).body(bytes.to_vec());
            Ok(request.send().await?.error_for_status().map(drop)?)
        };
        self.process.wait_until("SeaweedFS takes the object", put).await.unwrap();
    }
}

#[tokio::test]
async fn path_style_s3_over_plain_http_gives_files_and_folders() {
    let s3 = S3::start();
    s3.put("models/a/odd name+(1)/m=1.gguf", &gguf(1)).await;
    s3.put("models/a/plain", &gguf(2)).await;
    s3.put("models/a/two/x-Q8_0.gguf", &gguf(3)).await;
    s3.put("models/a/two/x-Q4_K_M.gguf", &gguf(4)).await;
    let source = |prefix, secret| json!({"prefix": prefix, "endpoint": s3.endpoint, "secretRef": {"name": secret}});
    let store = Setup::new()
        .source(source("s3://models/a/", "good"))
        .source(source("s3://models/", "bad"))
        .secret("good", &[("AWS_ACCESS_KEY_ID", "key"), ("AWS_SECRET_ACCESS_KEY", "s3-secret")])
        .secret("bad", &[("AWS_ACCESS_KEY_ID", "key"), ("AWS_SECRET_ACCESS_KEY", "not-the-secret")])
        .start()
        .await;
    for (name, key, seed) in
        [("file", "odd name+(1)/m=1.gguf", 1), ("folder", "odd name+(1)", 1), ("plain", "plain", 2)]
    {
        store.add(name, &format!("s3://models/a/{key}")).await;
        store.expect_weights(name, &gguf(seed)).await;
    }
    for (name, key, reason, text) in [
        ("two", "a/two/", "Ambiguous", "write s3://models/a/two/x-Q4_K_M.gguf or s3://models/a/two/x-Q8_0.gguf"),
        ("absent", "a/no.gguf", "NotFound", "404"),
        ("empty", "a/none/", "NotFound", "holds no .gguf"),
        ("denied", "b.gguf", "AccessDenied", "403"),
    ] {
        store.add(name, &format!("s3://models/{key}")).await;
        store.expect_failure(name, reason, text).await;
    }
    store.assert_never_shows("-secret").await;
}

#[tokio::test]
async fn s3_is_signed_with_the_pods_identity_for_the_buckets_own_region() {
    let stage = Stage::start().await;
    let identity = stage.on("identity", |_| {
        Json(json!({"AccessKeyId": "POD", "SecretAccessKey": "s", "Token": "session", "Expiration": "2999-01-01T00:00:00Z"}))
    });
    stage.on("models", |_| (http::StatusCode::FORBIDDEN, [("x-amz-bucket-region", "eu-north-1")]));
    stage.put("models/m.gguf", gguf(1));
    let setup = Setup::new().source(json!({"prefix": "s3://models/", "endpoint": stage.url("")}));
    let token = setup.files.join("identity-token");
    write(&token, "pod-token");
    let setup = setup.env("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", token.to_str().unwrap());
    let proxy = Stage::start().await;
    let store =
        setup.env("HTTP_PROXY", &proxy.url("")).env("AWS_CONTAINER_CREDENTIALS_FULL_URI", &identity).start().await;
    store.add("m", "s3://models/m.gguf").await;
    store.expect_weights("m", &gguf(1)).await;
    let call = &stage.calls("models/m.gguf")[0];
    let signature = call.header("authorization");
    assert!(signature.contains("Credential=POD/") && signature.contains("/eu-north-1/s3/"), "{signature}");
    assert_eq!(call.header("x-amz-security-token"), "session");
}

#[tokio::test]
async fn a_cloud_storage_folder_is_listed_page_by_page_with_a_service_account_key() {
    let stage = Stage::start().await;
    stage.put("models/bot/m.gguf", gguf(1));
    stage.on("models", |call| {
        let (key, next) = match call.uri.query() {
            Some("list-type=2&prefix=bot%2F") => ("README", "<NextContinuationToken>a=</NextContinuationToken>"),
            Some("list-type=2&prefix=bot%2F&continuation-token=a%3D") => ("m.gguf", ""),
            query => panic!("{query:?}"),
        };
        format!(
            "<?xml version='1.0'?><ListBucketResult xmlns='http://doc.s3.amazonaws.com/2006-03-01'><Name>models</Name>\
            {next}<Contents><Key>bot/{key}</Key><ETag>\"1\"</ETag><Size>{}</Size></Contents></ListBucketResult>",
            gguf(1).len()
        )
    });
    let pem =
        Command::new(tools::debian("openssl", "openssl").unwrap()).args(["genrsa", "2048"]).output().unwrap().stdout;
    let key =
        json!({"private_key": String::from_utf8(pem).unwrap(), "private_key_id": "1", "client_email": "s@a.invalid"});
    let source = json!({"prefix": "gs://models/", "endpoint": stage.url(""), "secretRef": {"name": "gcs"}});
    let store = Setup::new().source(source).secret("gcs", &[("key.json", &key.to_string())]).start().await;
    store.add("m", "gs://models/bot/").await;
    store.expect_weights("m", &gguf(1)).await;
    let token = stage.calls("models/bot/m.gguf")[0].header("authorization");
    assert!(token.starts_with("Bearer ey") && token.split('.').count() == 3, "{token}");
}

#[tokio::test]
async fn a_busy_server_does_not_make_an_object_pass_for_a_folder() {
    let stage = Stage::start().await;
    stage.on("models/weights", |_| http::StatusCode::SERVICE_UNAVAILABLE);
    let store = Setup::new().source(json!({"prefix": "gs://models/", "endpoint": stage.url("")})).start().await;
    store.add("m", "gs://models/weights").await;
    assert!(!store.expect_failure("m", "Unavailable", "503").await.permanent);
}
