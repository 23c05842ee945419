use super::*;

fn parsed(text: &str) -> Uri {
    text.parse().unwrap_or_else(|error| panic!("{text}: {error}"))
}

#[test]
fn hub_uris_and_page_addresses_name_a_revision_a_path_and_a_tag() {
    let commit = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41";
    for (text, revision, path, tag) in [
        ("hf://org/repo", "main", "", None),
        ("hf://org/repo:Q4_K_M", "main", "", Some("Q4_K_M")),
        ("hf://hf.co/org/repo:latest", "main", "", None),
        ("hf://org/repo@v1.0/sub/m.gguf", "v1.0", "sub/m.gguf", None),
        ("hf://org/repo@refs%2Fpr%2F1:q8_0", "refs/pr/1", "", Some("q8_0")),
        (&format!("hf://org/repo:{commit}"), commit, "", None),
        ("https://huggingface.co/org/repo?library=x", "main", "", None),
        ("https://huggingface.co/org/repo/tree/dev", "dev", "", None),
        ("https://hf.co/org/repo/blob/main/a%20b.gguf", "main", "a b.gguf", None),
    ] {
        let (repository, tag) = ("org/repo".into(), tag.map(Into::into));
        assert_eq!(parsed(text), Uri::Hub(HubUri { repository, revision: revision.into(), path: path.into(), tag }));
    }
    assert!(matches!(parsed("https://huggingface.co/org/repo/resolve/main/m.gguf"), Uri::Web(_)));
}

#[test]
fn registry_uris_get_the_usual_host_namespace_and_tag() {
    let digest = format!("sha256:{}", "a".repeat(64));
    for (text, expected) in [
        ("ollama://qwen2.5:0.5b", "registry.ollama.ai library/qwen2.5 0.5b"),
        ("ollama://team/bot", "registry.ollama.ai team/bot latest"),
        ("https://ollama.com/library/qwen2.5:0.5b", "registry.ollama.ai library/qwen2.5 0.5b"),
        ("ollama://hf.co/org/repo:Q4_K_M", "hf.co org/repo Q4_K_M"),
        ("ollama://Host:5000/a/b/c:tag", "host:5000 a/b/c tag"),
        (&format!("ollama://bot:v1@{digest}"), &format!("registry.ollama.ai library/bot {digest}")),
        ("oci://registry/bot", "registry bot latest"),
        ("oci://docker.io/bot:1", "docker.io library/bot 1"),
    ] {
        let Uri::Registry(image) = parsed(text) else { panic!("{text}") };
        assert_eq!(format!("{} {} {}", image.host, image.repository, image.reference), expected);
    }
}

#[test]
fn a_refusal_gives_the_uri_to_write_or_its_form() {
    for (text, advice) in [
        ("qwen2.5:0.5b", "write ollama://qwen2.5:0.5b"),
        ("hf.co/org/repo:Q4_K_M", "write hf://org/repo:Q4_K_M"),
        ("huggingface.co/org/repo", "write https://huggingface.co/org/repo"),
        ("org/repo", "write hf://org/repo or ollama://org/repo"),
        ("/models/m.gguf", "must start with"),
        ("ftp://host/m.gguf", "must start with"),
        ("hf://gpt2", "hf://ORG/REPO"),
        ("oci://bot:1", "oci://HOST/REPOSITORY"),
        ("ollama://bot@sha256:12", "@sha256:DIGEST"),
        ("ollama://a b", "ollama://[HOST/]"),
        ("pvc://models/../other/m.gguf", ". or .."),
        ("pvc://../m.gguf", ". or .."),
        ("hf://org/repo/%2e%2e/x", ". or .."),
        ("https://host/a/..%2Fb/m.gguf", ". or .."),
        ("https://host/a/..;/b/m.gguf", ". or .."),
    ] {
        let message = text.parse::<Uri>().unwrap_err().to_string();
        assert!(message.contains(advice), "{text}: {message}");
    }
}

#[test]
fn prefixes_match_on_whole_hosts_and_segments() {
    for (prefix, text, covered) in [
        ("https://host/team", "https://HOST:443/team/m.gguf?x=1", true),
        ("https://host/team", "https://host/team-b/m.gguf", false),
        ("https://host/team/", "https://host/team/../other/m.gguf", false),
        ("https://host", "https://host.example/m.gguf", false),
        ("https://host", "https://host@other.example/m.gguf", false),
        ("https://host", "https://host:8443/m.gguf", false),
        ("https://host", "http://host/m.gguf", false),
        ("s3://acme", "s3://acme/m.gguf", true),
        ("s3://acme", "s3://acme-other/m.gguf", false),
        ("hf://", "hf://org/repo:Q8_0", true),
        ("hf://org/repo", "hf://org/repo@dev/m.gguf", true),
        ("ollama://", "ollama://qwen2.5:0.5b", true),
        ("ollama://", "ollama://other.example/a/b", false),
        ("ollama://team/", "ollama://team/bot", true),
        ("oci://host:5000/a", "oci://host:5000/a/b:c", true),
    ] {
        assert_eq!(Place::of_prefix(prefix).unwrap().covers(&parsed(text).place()), covered, "{prefix} {text}");
    }
}

#[test]
fn redaction_drops_the_query_and_the_user_and_nothing_else() {
    assert_eq!(redacted("https://me:p@ss@host/a@b.gguf?sig=1#x"), "https://host/a@b.gguf");
    for text in ["hf://org/repo@dev:Q8_0", "ollama://bot@sha256:12"] {
        assert_eq!(redacted(text), text);
    }
}
