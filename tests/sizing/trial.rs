//! Loads one model into a fresh Ollama, fills its context, and reads what that added to the pod's memory.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::future::try_join_all;
use lab::{Ollama, Scratch, gguf::Model};
use modelshard::{
    api::Revision,
    runtime,
    sizing::{self, Admission, Estimate, Serving, gguf},
};
use serde_json::{Value, json};

/// Rounds of short requests before the full ones, so that the garbage that each request leaves counts too.
const SHORT_ROUNDS: u32 = 8;
/// Enough for the context to overflow and shift, and for the sampler's garbage to be collected a few times.
const PREDICTED_TOKENS: u32 = 48;
/// More short requests than a llama.cpp runner that is left alone takes to free their samplers.
const BURST: u64 = 200;
/// The side of the image that a vision model is sent.
const IMAGE_SIDE: u32 = 2048;

/// A model and the settings that it is served with.
#[derive(Clone, Debug)]
pub struct Trial {
    pub weights: Weights,
    pub projector: Option<Model>,
    pub adapter: Option<Model>,
    pub context: u32,
    pub parallel: u32,
    pub env: &'static [(&'static str, &'static str)],
    /// How often every slot's context is filled.
    pub full_rounds: u32,
}

#[derive(Clone, Debug)]
pub enum Weights {
    Synthetic(Model),
    #[allow(dead_code, reason = "only the benchmark, which shares this file, converts real models")]
    File(PathBuf),
}

#[derive(Debug)]
pub struct Outcome {
    #[allow(dead_code, reason = "only the benchmark, which shares this file, describes the model")]
    pub revision: Revision,
    pub estimate: Estimate,
    /// The runner's peak resident set, with the pages of its program.
    pub runner: u64,
    /// The same before the burst of short requests.
    pub runner_before_burst: u64,
    /// How far the server's peak resident set rose above its idle one.
    pub server: u64,
}

impl Trial {
    pub fn of(weights: Weights, context: u32) -> Self {
        Self { weights, projector: None, adapter: None, context, parallel: 1, env: &[], full_rounds: 2 }
    }

    pub async fn run(&self) -> Result<Outcome> {
        let folder = Scratch::new("trial")?;
        let write = |model: &Model, name| model.write(folder.join(name)).map(|()| folder.join(name));
        let weights = match &self.weights {
            Weights::Synthetic(model) => write(model, "weights.gguf")?,
            Weights::File(path) => path.clone(),
        };
        let projector = self.projector.as_ref().map(|model| write(model, "projector.gguf")).transpose()?;
        let adapter = self.adapter.as_ref().map(|model| write(model, "adapter.gguf")).transpose()?;

        let parallel = self.parallel.to_string();
        let env = [self.env, &sizing::OLLAMA_ENV, &[("OLLAMA_NUM_PARALLEL", &parallel)]].concat();
        let ollama = Ollama::start_with(&env).await?;
        let server = ollama.process().pid();
        let idle = ollama.process().resident_bytes()?;
        let revision = self.import(&ollama, &weights, projector.as_deref(), adapter.as_deref()).await?;
        let serving = self.serving()?;
        let booked = Admission::of(&revision.content.shape, serving).booked;
        let mut sweeper = Sweeper {
            ollama: runtime::ollama::Ollama::new(ollama.address().parse()?)?,
            every: sizing::sweep_interval(&revision, serving),
            unswept: 0,
        };
        for round in 0..self.full_rounds + SHORT_ROUNDS {
            let seeds = (0..booked).map(|slot| u64::from(round) << 32 | u64::from(slot));
            let requests = seeds.map(|seed| ask(&ollama, &revision, seed, round >= SHORT_ROUNDS));
            try_join_all(requests).await.with_context(|| ollama.process().log())?;
            sweeper.after(booked.into(), only_child(server)?).await?;
        }
        let estimate = sizing::estimate(&revision, serving);
        let runner = only_child(server)?;
        let runner_before_burst = peak(runner)?;
        if !revision.content.shape.embeds {
            burst(runner, &mut sweeper).await?;
        }
        let (runner, server) = (peak(runner)?, peak(server)?.saturating_sub(idle));
        Ok(Outcome { revision, estimate, runner, runner_before_burst, server })
    }

    fn serving(&self) -> Result<Serving> {
        let env: Vec<_> = self.env.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
        Ok(Serving::of(&serde_json::from_value(json!({"ollama": {"parallel": self.parallel, "env": env}}))?))
    }

    async fn import(
        &self,
        ollama: &Ollama,
        weights: &Path,
        projector: Option<&Path>,
        adapter: Option<&Path>,
    ) -> Result<Revision> {
        let [projector_header, adapter_header] = [projector, adapter].map(|path| path.map(header).transpose());
        let shape = sizing::shape(&header(weights)?, projector_header?.as_ref(), adapter_header?.as_ref());
        let mut content = json!({"shape": shape});
        let parameters = json!({"num_ctx": self.context, "num_thread": 1});
        let mut create = json!({"model": "trial", "parameters": parameters, "stream": false});
        let parts =
            [("weights", "files", Some(weights)), ("projector", "files", projector), ("adapter", "adapters", adapter)];
        for (part, list, path) in parts {
            let Some(path) = path else { continue };
            let digest = ollama.upload(path).await?;
            content[part] = json!({"digest": digest, "size": fs::metadata(path)?.len()});
            create[list][format!("{part}.gguf")] = digest.into();
        }
        ollama.post("/api/create", &create).await?;
        let spec = json!({"model": {"storageUri": "ollama://trial"}, "contextLength": self.context});
        Ok(Revision::new(&serde_json::from_value(content)?, &serde_json::from_value(spec)?))
    }
}

impl Outcome {
    pub fn peak(&self) -> u64 {
        self.runner + self.server
    }
}

/// Sweeps the runner as often as an agent does.
struct Sweeper {
    ollama: runtime::ollama::Ollama,
    every: Option<u64>,
    unswept: u64,
}

impl Sweeper {
    async fn after(&mut self, requests: u64, runner: u32) -> Result<()> {
        self.unswept += requests;
        if self.every.is_some_and(|every| self.unswept >= every) {
            self.unswept = 0;
            self.ollama.sweep_runner(port_of(runner)?).await?;
        }
        Ok(())
    }
}

fn header(path: &Path) -> Result<gguf::Header> {
    Ok(gguf::read(File::open(path)?, fs::metadata(path)?.len())?)
}

/// Sends a prompt that no cache holds. Each letter is one token in every tokenizer.
async fn ask(ollama: &Ollama, revision: &Revision, seed: u64, full: bool) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut letters = |count| (0..count).flat_map(|_| [' ', random.lowercase()]).collect::<String>();
    let shape = &revision.content.shape;
    let (tokens, predicted) = if full { (revision.context_length - 8, PREDICTED_TOKENS) } else { (4, 2) };
    let generate = async |prompt: String, images: Value| {
        // Ollama ends an answer that repeats one token, as noise does, and then leaves out its counts.
        let options = json!({"num_predict": predicted, "temperature": 100, "seed": 1});
        let request =
            json!({"model": "trial", "prompt": prompt, "images": images, "options": options, "stream": false});
        ollama.post("/api/generate", &request).await
    };
    if full && shape.vision.is_some() {
        generate(letters(8), json!([BASE64_STANDARD.encode(bitmap(seed))])).await?;
    }
    let answer = if shape.embeds {
        ollama.post("/api/embed", &json!({"model": "trial", "input": letters(tokens)})).await?
    } else {
        generate(letters(tokens), Value::Null).await?
    };
    let counted = answer["prompt_eval_count"].as_u64().unwrap_or(0);
    ensure!(counted >= tokens.into(), "only {counted} of {tokens} tokens were read");
    Ok(())
}

/// Sends a llama.cpp runner one-token requests as the server does, but without the server, which would parse the
/// header for each and take minutes.
async fn burst(runner: u32, sweeper: &mut Sweeper) -> Result<()> {
    if command_of(runner)?.contains("--ollama-engine") {
        return Ok(());
    }
    let port = port_of(runner)?;
    let options = json!({"num_predict": 1, "top_k": 40, "top_p": 0.9, "temperature": 0.8, "repeat_penalty": 1.1});
    let (client, request) = (lab::http(), json!({"prompt": "a", "options": options}));
    for _ in 0..BURST {
        lab::json_of(client.get(format!("http://127.0.0.1:{port}/health"))).await?;
        let completion = client.post(format!("http://127.0.0.1:{port}/completion")).header("connection", "close");
        completion.json(&request).send().await?.error_for_status()?.bytes().await?;
        sweeper.after(1, runner).await?;
    }
    Ok(())
}

/// A BMP file of noise, at one byte a pixel, which is more than a photograph's JPEG takes.
fn bitmap(seed: u64) -> Vec<u8> {
    const PIXELS_AT: u32 = 54 + 4 * 256;
    const ONE_PLANE_OF_8_BITS: u32 = 8 << 16 | 1;
    let length = PIXELS_AT + IMAGE_SIDE * IMAGE_SIDE;
    let fields = [length, 0, PIXELS_AT, 40, IMAGE_SIDE, IMAGE_SIDE, ONE_PLANE_OF_8_BITS, 0, 0, 0, 0, 0, 0];
    let mut file = [b"BM", fields.map(u32::to_le_bytes).as_flattened()].concat();
    let mut noise = vec![0; length as usize - file.len()];
    fastrand::Rng::with_seed(seed).fill(&mut noise);
    file.append(&mut noise);
    file
}

fn command_of(pid: u32) -> Result<String> {
    Ok(fs::read_to_string(format!("/proc/{pid}/cmdline"))?)
}

fn port_of(runner: u32) -> Result<u16> {
    let command = command_of(runner)?;
    Ok(command.split('\0').skip_while(|&word| word != "--port").nth(1).context("the runner has no port")?.parse()?)
}

fn status_number(pid: u32, field: &str) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let number = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    Ok(number.with_context(|| format!("process {pid} has no {field}"))?.parse()?)
}

fn peak(pid: u32) -> Result<u64> {
    Ok(status_number(pid, "VmHWM:")? << 10)
}

fn only_child(parent: u32) -> Result<u32> {
    let pids = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let children: Vec<u32> = pids.filter(|&pid| status_number(pid, "PPid:").ok() == Some(parent.into())).collect();
    ensure!(children.len() == 1, "the server has {} runners", children.len());
    Ok(children[0])
}
