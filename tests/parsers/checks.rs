//! What must hold of each parser for any input at all, and valid inputs to start from.

use std::collections::BTreeMap;

use lab::gguf::{Family, Model};
use modelshard::{
    api::{Blob, Content, Entry, Prompting, Quantity, Revision, uri},
    gateway,
    placement::Listing,
    sizing::{self, Serving, gguf},
};
use serde_json::{Value, json};

pub struct Parser {
    pub name: &'static str,
    /// Says whether the input was accepted, and panics if anything is wrong.
    pub check: fn(&[u8]) -> bool,
    pub samples: fn() -> Vec<Vec<u8>>,
}

pub const PARSERS: [Parser; 5] = [
    Parser { name: "gguf", check: |input| header(input).is_some(), samples: headers },
    Parser { name: "quantity", check: |input| quantity(input).is_some(), samples: || texts(&QUANTITIES) },
    Parser { name: "uri", check: |input| address(input).is_some(), samples: || texts(&URIS) },
    Parser { name: "request", check: |input| form(input) | request(input).is_some(), samples: || texts(&REQUESTS) },
    Parser { name: "list", check: |input| list(input).is_some(), samples: lists },
];

const QUANTITIES: [&str; 5] = ["900Mi", "1.2Gi", "1288490188800m", "1e9", "+.5k"];
const URIS: [&str; 8] = [
    "ollama://host:5000/team/bot:v1",
    "hf://org/repo@refs%2Fpr%2F1/folder/a.gguf",
    "https://huggingface.co/org/repo/blob/main/a.gguf",
    "https://me:secret@models.example/a.gguf?signature=secret#part",
    "oci://host/a/b@sha256:0000000000000000000000000000000000000000000000000000000000000000",
    "s3://bucket/a/b.gguf",
    "gs://bucket/",
    "pvc://claim/a/",
];
const REQUESTS: [&str; 3] = [
    r#"{"model":"a","messages":[{"content":"\"}"}],"keep_alive":0,"options":{"num_ctx":9,"seed":1,"stop":["]"]}}"#,
    r#" {"input":["a",1.5e3,null],"\u004dODEL":"a","\u212aeep_alive":"1m","Options":null,"template":"","shift":true} "#,
    "--b\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\na\r\n--b\r\n\
        content-disposition: form-data; name=file\r\n\r\nRIFF\r\n--b--",
];
/// What a header's tensors are taken to have room in.
const FILE_BYTES: u64 = 1 << 40;

fn texts(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|&text| text.into()).collect()
}

fn headers() -> Vec<Vec<u8>> {
    let llama = Model { blocks: 1, ..Model::llama() };
    let gemma = Model { blocks: 1, image_size: 224, ..Model::new(Family::Gemma3) };
    let models =
        [llama.lora(), llama.projector(224), llama, gemma, Model::bert(), Model { experts: 8, ..Model::qwen3() }];
    let header_of = |model: &Model| {
        let file = model.bytes();
        let header = gguf::read(&*file, FILE_BYTES).expect("a valid model");
        file[..sizing::shape(&header, None, None).header_bytes as usize].to_vec()
    };
    models.iter().map(header_of).collect()
}

fn lists() -> Vec<Vec<u8>> {
    let spec = json!({"storageUri": "ollama://a", "framework": "ollama", "memory": "1Gi"});
    let entry = |revision: Revision| {
        let entry = json!({"modelName": "a", "modelSpec": spec, "uid": "1", "source": revision.id, "revision": revision,
            "basis": "Measured", "residency": "OnDemand", "leaving": "Moved"});
        json!([entry]).to_string().into()
    };
    headers().iter().filter_map(|bytes| header(bytes)).map(entry).collect()
}

fn header(input: &[u8]) -> Option<Revision> {
    let header = gguf::read(input, FILE_BYTES).ok()?;
    let (weights, shape) =
        (Blob { digest: String::new(), size: FILE_BYTES }, sizing::shape(&header, None, Some(&header)));
    let content = Content { weights, projector: None, adapter: None, shape, prompting: Prompting::default() };
    let spec = json!({"model": {"storageUri": ""}, "contextLength": 1 << 20, "parameters": {"temperature": 0.5}});
    Some(Revision::new(&content, &serde_json::from_value(spec).expect("a valid spec"))).inspect(can_be_served)
}

fn can_be_served(revision: &Revision) {
    for parallel in [1, 64] {
        let estimate = sizing::estimate(revision, Serving { parallel, new_engine: true, ..Serving::default() });
        assert!(estimate.floor <= estimate.total, "{estimate:?}");
    }
    assert!(revision.prompting().system.is_some() || revision.overrides.system.is_none());
}

fn quantity(input: &[u8]) -> Option<()> {
    let parsed: Quantity = str::from_utf8(input).ok()?.parse().ok()?;
    for again in [format!("{}m", parsed.millis()), parsed.to_string()] {
        assert_eq!(again.parse().as_ref(), Ok(&parsed));
    }
    let whole = Quantity::from_bytes(parsed.value()).to_string();
    assert_eq!(whole.parse().map(|whole: Quantity| whole.value()), Ok(parsed.value()));
    if let Ok(number) = parsed.to_string().parse::<f64>() {
        assert!((parsed.millis() as f64 - number * 1e3).abs() <= 1.0 + number * 1e-12, "{parsed:?}");
    }
    Some(())
}

fn address(input: &[u8]) -> Option<()> {
    let text = str::from_utf8(input).ok()?;
    let (shown, prefix) = (uri::redacted(text), uri::Place::of_prefix(text));
    let parsed: uri::Uri = text.parse().ok()?;
    let place = parsed.place();
    assert!(place.covers(&place) && !place.segments().iter().skip(1).any(|segment| segment == ".."), "{prefix:?}");
    if let (uri::Uri::Web(_), Ok(shown)) = (parsed, url::Url::parse(&shown)) {
        assert_eq!((shown.username(), shown.password(), shown.query()), ("", None, None));
    }
    Some(())
}

/// Another parser has to find nothing but the chosen model, and all else that was sent.
fn request(input: &[u8]) -> Option<()> {
    let mut rest = input.to_vec();
    gateway::sanitise_json(&mut rest, false).ok().filter(|name| !name.is_empty())?;
    let sent = [br#"{"model":"chosen""#, &*rest].concat();
    // Like Ollama, this reads the first value and ignores what follows.
    let seen = serde_json::Deserializer::from_slice(&sent).into_iter::<BTreeMap<String, Value>>().next()?.ok();
    let given = serde_json::from_slice::<BTreeMap<String, Value>>(input).ok();
    assert!(seen.is_some() || given.is_none(), "a valid request was damaged");
    let (seen, folded) = (seen?, |key: &str| key.to_lowercase().replace('\u{17f}', "s"));
    for (key, value) in &seen {
        match &*folded(key) {
            "model" => assert_eq!((&**key, value), ("model", &json!("chosen"))),
            "options" => assert!(value.is_object() && ["num_ctx", "num_gpu"].iter().all(|it| value.get(it).is_none())),
            other => assert!(!["keep_alive", "shift"].contains(&other)),
        }
    }
    for (key, value) in given.iter().flatten() {
        assert!(["model", "options", "keep_alive", "shift"].contains(&&*folded(key)) || seen.get(key) == Some(value));
    }
    Some(())
}

fn form(input: &[u8]) -> bool {
    let Ok((_, payload)) = gateway::rebuild_form("multipart/form-data; boundary=b", input) else { return false };
    let (boundary, rest) = (payload.content_type.rsplit('=').next(), String::from_utf8_lossy(payload.rest.as_ref()));
    let mut parts = rest.split(boundary.expect("a boundary"));
    assert!(parts.all(|part| !part.starts_with("\r\nContent-Disposition: form-data; name=\"model\"")));
    true
}

fn list(input: &[u8]) -> Option<()> {
    let entries: Vec<Entry> = serde_json::from_slice(input).ok()?;
    let written = serde_json::to_string(&entries).expect("entries can be written");
    let again: Vec<Entry> = serde_json::from_str(&written).expect("what was written can be read");
    for (entry, again) in entries.into_iter().zip(again) {
        entry.revision.iter().for_each(can_be_served);
        assert_eq!(Listing::new(entry).booking.bytes, again.booked());
    }
    Some(())
}
