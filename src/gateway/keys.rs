//! API keys: one file each, with the key on its first line and, if it is limited, a label selector on its second.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use arc_swap::ArcSwap;
use http::{HeaderMap, header::AUTHORIZATION};
use kube::core::{Expression, Selector, SelectorExt};
use sha2::{Digest, Sha256};

use super::error::Error;

/// Adds little to the minute that the kubelet may take to update a mounted Secret.
const REREAD_EVERY: Duration = Duration::from_secs(1);

/// The models that a caller may see and use; by default, all.
#[derive(Clone, Debug, Default)]
pub struct Grant(Option<Arc<Selector>>);

impl Grant {
    pub fn covers(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.as_ref().is_none_or(|selector| selector.matches(labels))
    }

    pub fn is_limited(&self) -> bool {
        self.0.is_some()
    }
}

/// By the hash of the key, so that the time a lookup takes says nothing about any key.
type Grants = HashMap<[u8; 32], Grant>;

pub struct Keys(Arc<ArcSwap<Grants>>);

impl Keys {
    pub fn follow(folder: PathBuf) -> Self {
        let mut files = read_files(&folder);
        let grants = Arc::new(ArcSwap::from_pointee(parse_all(&files)));
        let followed = grants.clone();
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(REREAD_EVERY);
                let current = read_files(&folder);
                if current != files {
                    files = current;
                    followed.store(Arc::new(parse_all(&files)));
                }
            }
        });
        Self(grants)
    }

    pub fn grant(&self, headers: &HeaderMap) -> Result<Grant, Error> {
        let text = |name: &str| headers.get(name)?.to_str().ok();
        let bearer = text(AUTHORIZATION.as_str())
            .and_then(|value| value.split_once(' '))
            .and_then(|(scheme, key)| scheme.eq_ignore_ascii_case("bearer").then_some(key));
        let grants = self.0.load();
        bearer.into_iter().chain(text("x-api-key")).find_map(|key| grants.get(&hash(key)).cloned()).ok_or(Error::NoKey)
    }
}

fn hash(key: &str) -> [u8; 32] {
    Sha256::digest(key.trim()).into()
}

/// What cannot be read grants nothing. That includes the kubelet's own entries, which are folders.
fn read_files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter_map(|path| fs::read(&path).ok().map(|content| (path, content))).collect()
}

fn parse_all(files: &BTreeMap<PathBuf, Vec<u8>>) -> Grants {
    let mut grants = Grants::new();
    for (path, content) in files {
        match parse(&String::from_utf8_lossy(content)) {
            Ok((key, grant)) => drop(grants.insert(hash(key), grant)),
            Err(problem) => tracing::warn!(file = %path.display(), problem, "ignoring an API key"),
        }
    }
    if grants.is_empty() {
        tracing::warn!("there is no API key, so every request is refused; add one to the pool's apiKeysSecretRef");
    } else {
        tracing::info!(keys = grants.len(), "read the API keys");
    }
    grants
}

fn parse(text: &str) -> Result<(&str, Grant), &'static str> {
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let key = lines.next().filter(|key| key.bytes().all(|byte| byte.is_ascii_graphic()));
    let key = key.ok_or("the first line must be the key, in ASCII with no spaces")?;
    let selector = lines.next().map(|line| selector(line).ok_or("the second line must be a label selector"));
    match lines.next() {
        None => Ok((key, Grant(selector.transpose()?.map(Arc::new)))),
        Some(_) => Err("a file holds one key and at most one selector"),
    }
}

/// The syntax of `kubectl get -l`.
fn selector(text: &str) -> Option<Selector> {
    let mut in_set = false;
    let terms = text.split(|c| {
        in_set = (in_set || c == '(') && c != ')';
        c == ',' && !in_set
    });
    terms.map(|term| expression(term.trim())).collect()
}

fn expression(term: &str) -> Option<Expression> {
    let word = |text: &str| {
        let text = text.trim();
        let valid = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        valid.then(|| text.to_owned())
    };
    Some(if let Some((test, set)) = term.strip_suffix(')').and_then(|term| term.split_once('(')) {
        let values = set.split(',').map(word).collect::<Option<_>>()?;
        match test.trim_end().rsplit_once(' ')? {
            (label, "in") => Expression::In(word(label)?, values),
            (label, "notin") => Expression::NotIn(word(label)?, values),
            _ => return None,
        }
    } else if let Some((label, value)) = term.split_once("!=") {
        Expression::NotEqual(word(label)?, word(value)?)
    } else if let Some((label, value)) = term.split_once("==").or_else(|| term.split_once('=')) {
        Expression::Equal(word(label)?, word(value)?)
    } else if let Some(label) = term.strip_prefix('!') {
        Expression::DoesNotExist(word(label)?)
    } else {
        Expression::Exists(word(term)?)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_mean_what_they_do_to_kubectl() {
        let labels = [("team".into(), "a".into()), ("tier".into(), "gold".into())].into();
        let covers = |selector: &str| parse(&format!("key\n{selector}\n")).unwrap().1.covers(&labels);
        for selector in ["", "team=a", "team == a", "team!=b", "tier", "!beta", "team in (a, b),tier notin (tin)"] {
            assert!(covers(selector), "{selector}");
        }
        for selector in ["team=b", "team!=a", "beta", "!tier", "team in (b,c)", "team=a,tier notin (gold,tin)"] {
            assert!(!covers(selector), "{selector}");
        }
    }

    #[test]
    fn a_file_that_is_not_understood_grants_nothing() {
        for text in ["", " \n", "key: abc", "k\nteam: a", "k\nteam=a,", "k\nteam in (a", "k\n,", "k\na=b\nc=d"] {
            assert!(parse(text).is_err(), "{text:?}");
        }
    }
}
