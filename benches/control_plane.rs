//! The controller at scale, on a real API server with the real store. The agents' reports are simulated, as is the
//! gateway's readiness. `MODELS=N` sets the size.

#[path = "../tests/controller/fixture.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod fixture;

use std::{
    collections::HashMap,
    fs,
    pin::pin,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use fixture::{Fixture, POOL};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::{
    Api, ResourceExt,
    api::{ListParams, PostParams},
    runtime::{WatchStreamExt, watcher},
};
use lab::{ControlPlane, FileServer, Process, Scratch, Signal, gguf::Model};
use modelshard::api::{CopyState, Entry, MIB, ModelPool, TrainedModel, names};
use serde_json::json;

const CLIENTS: usize = 16;
const LONE_MODELS: usize = 200;

#[tokio::main]
async fn main() -> Result<()> {
    let count = std::env::var("MODELS").map_or(Ok(10_000), |text| text.parse())?;
    let folder = Scratch::new("models")?;
    let files = publish(&folder, count + LONE_MODELS)?;
    let baseline = {
        let plane = ControlPlane::start().await?;
        create(&Api::namespaced(plane.client().await?, "default"), &files, 0..count).await?
    };
    println!("creating {count} with no controller: {baseline:.1?}");

    let few = Pool::start(&files).await?;
    few.burst(100).await?;
    few.until_ready(100).await?;
    let lone_among_few = few.lone_models(100).await?;
    drop(few);

    let many = Pool::start(&files).await?;
    let placed = many.burst(count).await?;
    println!(
        "until all are in ConfigMaps: {placed:.1?}, allowed {:.1?}",
        baseline.mul_f64(1.25) + Duration::from_secs(2)
    );
    many.until_ready(count).await?;
    let mut writes = many.fixture.plane.write_counts(&many.fixture.namespace)?;
    writes.remove("trainedmodels");
    println!("writes per model until Ready: {:.2} {writes:?}", writes.values().sum::<usize>() as f64 / count as f64);
    many.at_rest().await?;
    let lone = many.lone_models(count).await?;
    println!("one more model, p50 and p99: {lone:.1?} among {count}, {lone_among_few:.1?} among 100");
    many.restart().await?;
    many_pools().await
}

/// 200 pools of 5 models, beside one whose children the API server refuses.
async fn many_pools() -> Result<()> {
    let (fixture, controller) =
        Fixture::with_pool(json!({"shard": {"podTemplate": {"spec": {"containers": 1}}}})).await?;
    fixture.apply_model("beside", "1Gi", json!({})).await?;
    let start = Instant::now();
    let creations = stream::iter(0..200).map(async |pool| {
        fixture.apply::<ModelPool>(&format!("p{pool}"), json!({})).await?;
        for model in 0..5 {
            fixture.apply_model(&format!("p{pool}-{model}"), "1Gi", json!({"pool": format!("p{pool}")})).await?;
        }
        anyhow::Ok(())
    });
    creations.buffer_unordered(CLIENTS).try_collect::<()>().await?;
    let created = start.elapsed();
    lab::eventually("all are placed", async || {
        fixture.lists().await.is_ok_and(|it| it.values().flatten().count() == 1001)
    })
    .await;
    let (placed, deployments) = (start.elapsed(), fixture.api::<Deployment>());
    lab::eventually("all have their Deployments", async || {
        tokio::time::sleep(Duration::from_secs(1)).await;
        deployments.list_metadata(&ListParams::default().match_any()).await.is_ok_and(|all| all.items.len() >= 3 * 200)
    })
    .await;
    let (whole, resident) = (start.elapsed(), controller.resident_bytes()? / MIB);
    println!(
        "200 pools: created in {created:.1?}, placed in {placed:.1?}, whole in {whole:.1?}, {resident} MiB resident"
    );
    Ok(())
}

/// Tiny valid models that differ in their last weights.
fn publish(folder: &Scratch, count: usize) -> Result<FileServer> {
    let mut bytes = Model { blocks: 1, feed_forward: 32, ..Model::llama() }.bytes();
    for index in 0..count {
        bytes.splice(bytes.len() - 8.., index.to_le_bytes());
        fs::write(folder.join(format!("{index}.gguf")), &bytes)?;
    }
    FileServer::start(folder)
}

async fn create(api: &Api<TrainedModel>, files: &FileServer, indexes: std::ops::Range<usize>) -> Result<Duration> {
    let start = Instant::now();
    let creations = stream::iter(indexes).map(async |index| {
        let model = json!({"storageUri": files.url(&format!("{index}.gguf")), "memory": format!("{}Mi", 64 + index * 37 % 200)});
        let model = TrainedModel::new(&format!("m{index}"), serde_json::from_value(json!({"model": model}))?);
        anyhow::Ok(api.create(&PostParams::default(), &model).await.map(drop)?)
    });
    creations.buffer_unordered(CLIENTS).try_collect::<()>().await?;
    Ok(start.elapsed())
}

struct Pool<'a> {
    fixture: Fixture,
    files: &'a FileServer,
    controller: Process,
    _store: (Process, Scratch),
}

impl<'a> Pool<'a> {
    async fn start(files: &'a FileServer) -> Result<Self> {
        let sources = json!([{"prefix": files.url("")}]);
        let (fixture, controller) =
            Fixture::with_pool(json!({"shard": {"memory": "16Gi"}, "sources": sources})).await?;
        fixture.set_pods(&names::gateway(POOL), 1, 1, 1).await?;
        let folder = Scratch::new("store")?;
        fs::write(folder.join("token"), lab::TOKEN)?;
        let address = || format!("127.0.0.1:{}", lab::free_port());
        let mut store = Command::new(env!("CARGO_BIN_EXE_modelshard"));
        store.args(["store", "--namespace", &fixture.namespace, "--pool", POOL, "--sources", &sources.to_string()]);
        store.args(["--listen", &address(), "--admin-listen", &address(), "--ollama-host", &address()]);
        for flag in ["data-dir", "secrets-dir", "claims-dir", "ollama-models"] {
            store.arg(format!("--{flag}")).arg(folder.join(flag));
        }
        store.arg("--token-file").arg(folder.join("token")).env("KUBECONFIG", fixture.plane.kubeconfig());
        let store = Process::spawn(&mut store, folder.join("log"))?;
        Ok(Self { fixture, files, controller, _store: (store, folder) })
    }

    fn lists(&self) -> impl Stream<Item = Result<ConfigMap, watcher::Error>> + use<> {
        watcher(self.fixture.api(), watcher::Config::default().labels(names::POOL_LABEL)).applied_objects()
    }

    async fn burst(&self, count: usize) -> Result<Duration> {
        let (start, api) = (Instant::now(), self.fixture.api());
        let all_listed = async {
            let (mut lists, mut lengths) = (pin!(self.lists()), HashMap::new());
            while lengths.values().sum::<usize>() < count {
                let list = lists.try_next().await?.context("the watch ended")?;
                lengths.insert(list.name_any(), text(&list).matches("\"modelName\"").count());
            }
            Ok(start.elapsed())
        };
        Ok(tokio::try_join!(create(&api, self.files, 0..count), all_listed)?.1)
    }

    /// Plays the agents, which load whatever is listed at once and report on every change of their list.
    async fn until_ready(&self, count: usize) -> Result<()> {
        let agents = self.lists().map_err(anyhow::Error::from).try_for_each(async |list| {
            let entries = Entry::list_in(&list)?;
            self.fixture.report_once(&list.labels()[names::SHARD_LABEL], &entries, CopyState::Loaded, 0).await
        });
        let ready = lab::within(Duration::from_mins(10), "all are ready", async || {
            let pool = self.fixture.api::<ModelPool>().get(POOL).await.ok()?;
            (pool.status?.ready_models as usize == count).then_some(())
        });
        tokio::select! {
            ended = Box::pin(agents) => ended?,
            ready = ready => ready?,
        }
        self.until_idle().await
    }

    /// Returns once the controller has used next to no CPU for longer than it puts any status off.
    async fn until_idle(&self) -> Result<()> {
        for _ in 0..100 {
            if self.cpu_in(Duration::from_secs(5)).await? <= Duration::from_millis(10) {
                return Ok(());
            }
        }
        anyhow::bail!("the controller never comes to rest")
    }

    async fn cpu_in(&self, window: Duration) -> Result<Duration> {
        let before = self.controller.cpu_time()?;
        tokio::time::sleep(window).await;
        Ok(self.controller.cpu_time()?.saturating_sub(before))
    }

    async fn at_rest(&self) -> Result<()> {
        let before = self.fixture.writes()?.len();
        let cpu = self.cpu_in(Duration::from_secs(10)).await?;
        let (writes, resident) = (self.fixture.writes()?.len() - before, self.controller.resident_bytes()? / MIB);
        println!("10 s at rest: {writes} writes, {cpu:?} of CPU, {resident} MiB resident");
        Ok(())
    }

    /// Times the creation of one model after another until it is in a ConfigMap. Each is deleted before the next.
    async fn lone_models(&self, first: usize) -> Result<[Duration; 2]> {
        let (api, mut lists, mut times) = (self.fixture.api(), pin!(self.lists()), Vec::new());
        // The first also takes the watch through the lists that exist, and is not counted.
        for index in first..first + LONE_MODELS {
            let (name, start) = (format!("m{index}"), Instant::now());
            create(&api, self.files, index..index + 1).await?;
            while !text(&lists.try_next().await?.context("the watch ended")?).contains(&format!("\"{name}\"")) {}
            times.push(start.elapsed());
            api.delete(&name, &kube::api::DeleteParams::default()).await?;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        times[1..].sort_unstable();
        Ok([50, 99].map(|percent| times[1..][(LONE_MODELS - 1) * percent / 100]))
    }

    async fn restart(mut self) -> Result<()> {
        self.until_idle().await?;
        self.controller.signal(Signal::TERM);
        self.controller.wait().await?;
        let before = self.fixture.writes()?.len();
        self.controller = self.fixture.start_controller(&[])?;
        self.controller.until_logged("synced").await?;
        self.until_idle().await?;
        let writes: Vec<_> =
            self.fixture.writes()?.split_off(before).into_iter().map(|it| (it.resource, it.code)).collect();
        println!("after a restart: writes {writes:?}, {} MiB resident", self.controller.resident_bytes()? / MIB);
        Ok(())
    }
}

fn text(list: &ConfigMap) -> &str {
    list.data.as_ref().and_then(|data| data.get(names::MODELS_KEY)).map_or("", String::as_str)
}
