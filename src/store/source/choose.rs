//! Picks a model's files from a folder, or says exactly what to write in order to pick.

use crate::{api::uri::is_gguf, store::Error};

/// More would not fit the line that `kubectl describe` shows.
const MOST_SUGGESTIONS: usize = 8;
/// The largest models have a few hundred.
const MOST_FILES: usize = 512;

/// Indexes into the folder's names.
#[derive(Debug, PartialEq)]
pub enum Choice {
    Gguf { weights: usize, projector: Option<usize> },
    Safetensors(Vec<usize>),
}

#[derive(Clone, Copy, Default)]
pub struct Wish<'a> {
    /// The quantisation that the URI names.
    pub tag: Option<&'a str>,
    /// Quantising needs the original weights, so safetensors then win over GGUF files beside them.
    pub originals: bool,
}

/// `names` are relative to the folder, whose URI is `folder`.
pub fn choose(folder: &str, names: &[&str], wish: Wish) -> Result<Choice, Error> {
    let matching = |test: &dyn Fn(&str) -> bool| (0..names.len()).filter(|&i| test(names[i])).collect::<Vec<_>>();
    let ggufs = matching(&|name| is_gguf(name) && !is_projector(name) && !name.contains("imatrix"));
    let has_safetensors = names.iter().any(|name| is_safetensors(name));
    if has_safetensors && wish.tag.is_none() && (ggufs.is_empty() || wish.originals) {
        return safetensors(folder, names, matching(&|name| is_conversion_input(name, names)));
    }
    let whole: Vec<usize> = ggufs.iter().copied().filter(|&i| !is_part(names[i])).collect();
    let tagged = |all: &[usize]| -> Vec<usize> {
        all.iter().copied().filter(|&i| wish.tag.is_none_or(|tag| has_tag(names[i], tag))).collect()
    };
    let instead = |candidates: &[usize]| suggestions(folder, candidates.iter().map(|&i| names[i]).collect());
    match &tagged(&whole)[..] {
        [weights] => {
            let projectors = matching(&|name| is_gguf(name) && is_projector(name));
            let projector = projectors.into_iter().min_by_key(|&i| (!has_tag(names[i], "f16"), names[i]));
            Ok(Choice::Gguf { weights: *weights, projector })
        }
        [] if !tagged(&ggufs).is_empty() => Err(Error::NotAModel(format!(
            "{folder} holds a split GGUF, which Ollama cannot load; join the parts with llama-gguf-split --merge{}",
            if whole.is_empty() { String::new() } else { format!(", or {}", instead(&whole)) }
        ))),
        [] => Err(Error::NotFound(match wish.tag {
            Some(tag) if !whole.is_empty() => format!("{folder} has no GGUF file for {tag}; {}", instead(&whole)),
            Some(tag) if has_safetensors => format!(
                "{folder} has no GGUF file for {tag}; write {folder} to convert its safetensors, with spec.quantize \
                for a smaller type or @REVISION after the repository for a branch"
            ),
            _ => format!("{folder} holds no .gguf or .safetensors file; check the URI"),
        })),
        several => Err(Error::Ambiguous(format!("{folder} holds several GGUF files; {}", instead(several)))),
    }
}

fn safetensors(folder: &str, names: &[&str], inputs: Vec<usize>) -> Result<Choice, Error> {
    if !names.iter().any(|name| matches!(*name, "config.json" | "adapter_config.json")) {
        return Err(Error::NotAModel(format!("{folder} has safetensors but no config.json; copy the whole folder")));
    }
    if inputs.len() > MOST_FILES {
        return Err(Error::NotAModel(format!("{folder} has more than {MOST_FILES} model files")));
    }
    Ok(Choice::Safetensors(inputs))
}

/// The files that Ollama's converter reads.
fn is_conversion_input(name: &str, names: &[&str]) -> bool {
    const SETTINGS: [&str; 11] = [
        "adapter_config.json",
        "added_tokens.json",
        "config.json",
        "generation_config.json",
        "modules.json",
        "preprocessor_config.json",
        "processor_config.json",
        "special_tokens_map.json",
        "tokenizer.json",
        "tokenizer.model",
        "tokenizer_config.json",
    ];
    match name.split_once('/') {
        Some((folder, file)) => folder.ends_with("_Pooling") && file == "config.json",
        // Mistral publishes the same weights a second time, in a layout of its own.
        None if name.starts_with("consolidated") => {
            is_safetensors(name) && !names.iter().any(|other| other.starts_with("model") && is_safetensors(other))
        }
        None => SETTINGS.contains(&name) || is_safetensors(name),
    }
}

fn is_safetensors(name: &str) -> bool {
    name.ends_with(".safetensors") && !name.contains('/')
}

fn is_projector(name: &str) -> bool {
    name.to_ascii_lowercase().contains("mmproj")
}

/// As in `model-00001-of-00003.gguf`.
fn is_part(name: &str) -> bool {
    let is_count = |text: &str| text.len() == 5 && text.bytes().all(|byte| byte.is_ascii_digit());
    let words: Vec<&str> = name.rsplit(['-', '.']).take(4).collect();
    matches!(words[..], [_, total, "of", part] if is_count(part) && is_count(total) && total != "00001")
}

/// `Q4_K` is not the tag of `m-Q4_K_M.gguf`, nor `F16` of `m-BF16.gguf`.
fn has_tag(name: &str, tag: &str) -> bool {
    let (name, tag) = (name.to_ascii_lowercase(), tag.to_ascii_lowercase());
    name.match_indices(&tag).any(|(at, _)| {
        let (before, after) = (name[..at].chars().next_back(), name[at + tag.len()..].chars().next());
        before.is_none_or(|c| "-._/".contains(c)) && after.is_none_or(|c| "-./".contains(c))
    })
}

fn suggestions(folder: &str, mut names: Vec<&str>) -> String {
    // Ollama's own default comes first.
    names.sort_by_key(|name| (!has_tag(name, "Q4_K_M"), *name));
    let uris: Vec<String> = names.iter().take(MOST_SUGGESTIONS).map(|name| format!("{folder}/{name:.200}")).collect();
    let more = if names.len() > uris.len() { format!(" ({} more)", names.len() - uris.len()) } else { String::new() };
    format!("write {}{more}", uris.join(" or "))
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUANTS: [&str; 7] = [
        "README.md",
        "m-BF16.gguf",
        "m-F16.gguf",
        "m-Q4_K_M.gguf",
        "Q8_0/m-Q8_0-00001-of-00002.gguf",
        "mmproj-BF16.gguf",
        "mmproj-F16.gguf",
    ];

    fn pick(names: &[&str], tag: Option<&str>) -> Result<Choice, String> {
        choose("hf://o/r", names, Wish { tag, originals: false }).map_err(|error| error.to_string())
    }

    #[test]
    fn a_tag_picks_one_file_and_its_projector() {
        assert_eq!(pick(&QUANTS, Some("f16")), Ok(Choice::Gguf { weights: 2, projector: Some(6) }));
        assert_eq!(pick(&["a.txt", "sub/m.gguf"], None), Ok(Choice::Gguf { weights: 1, projector: None }));
    }

    #[test]
    fn what_cannot_be_picked_gets_the_uris_to_write() {
        for (tag, complaint) in [(None, "several"), (Some("Q4_K"), "no GGUF file for Q4_K"), (Some("Q8_0"), "split")] {
            let message = pick(&QUANTS, tag).unwrap_err();
            assert!(message.contains(complaint) && message.contains("write hf://o/r/m-Q4_K_M.gguf or "), "{message}");
        }
        assert!(pick(&["model.bin"], None).unwrap_err().contains("no .gguf or .safetensors"));
        assert!(pick(&["model.safetensors"], None).unwrap_err().contains("no config.json"));
    }

    #[test]
    fn a_conversion_takes_only_what_ollama_reads() {
        let names = [
            "config.json",
            "model.safetensors",
            "1_Pooling/config.json",
            "consolidated.safetensors",
            "onnx/config.json",
            "trainer_state.json",
            "m.gguf",
        ];
        assert_eq!(pick(&names[..6], None), Ok(Choice::Safetensors(vec![0, 1, 2])));
        assert_eq!(pick(&names, None), Ok(Choice::Gguf { weights: 6, projector: None }));
        assert_eq!(choose("", &names, Wish { tag: None, originals: true }), Ok(Choice::Safetensors(vec![0, 1, 2])));
    }
}
