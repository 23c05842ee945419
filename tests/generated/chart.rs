//! The Helm chart's templates: the kustomize base with some of its lines made into values.

use std::fs;

use kube::ResourceExt;
use modelshard::api::{self, names::VERSION};

use crate::assert_current;

const POD_SETTINGS: &str = r#"      {{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "priorityClassName" "tolerations" }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      containers:
"#;

const LAST_VARIABLE: &str = r#"        {{- with .Values.namespaces }}
        - name: MODELSHARD_NAMESPACES
          value: {{ join "," . | quote }}
        {{- end }}
        ports:
"#;

/// One ClusterRoleBinding, or a RoleBinding in each of the namespaces to serve.
const BINDING_START: &str = r#"{{- range .Values.namespaces | default (list "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if . }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
metadata:
  {{- if . }}
  namespace: {{ quote . }}
  {{- end }}
"#;

fn assert_template(name: &str, source: &str, text: &str) {
    let notice = format!("{{{{- /* Generated from {source} by tests/generated. */}}}}");
    assert_current(&format!("config/chart/templates/{name}"), &format!("{notice}\n{text}"));
}

fn assert_derived(name: &str, edits: &[(&str, &str)]) {
    let source = format!("config/controller/{name}");
    let text =
        edits.iter().fold(fs::read_to_string(lab::repo_path(&source)).expect("the base exists"), |text, (old, new)| {
            assert_eq!(text.matches(old).count(), 1, "{source} must have {old:?} once");
            text.replace(old, new)
        });
    assert_template(name, &source, &text.replace("modelshard-system", "{{ quote $.Release.Namespace }}"));
}

#[test]
fn the_charts_controller_is_that_of_the_kustomize_base() {
    let image = "image: {{ required \"set image to the modelshard image that you pushed\" .Values.image | quote }}\n";
    assert_derived(
        "deployment.yaml",
        &[
            ("replicas: 2\n", "replicas: {{ .Values.replicas }}\n"),
            ("      containers:\n", POD_SETTINGS),
            ("image: modelshard\n", image),
            ("value: modelshard\n", "value: {{ quote .Values.image }}\n"),
            ("        ports:\n", LAST_VARIABLE),
            ("\n          requests: {cpu: 50m, memory: 128Mi}\n", " {{ toJson .Values.resources }}\n"),
        ],
    );
    let binding = "---\napiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRoleBinding\nmetadata:\n";
    let role = "---\napiVersion: rbac.authorization.k8s.io/v1\nkind: Role\n";
    assert_derived("rbac.yaml", &[(binding, BINDING_START), (role, &format!("{{{{- end }}}}\n{role}"))]);
}

#[test]
fn the_charts_crds_match_the_types_and_outlive_a_release() {
    let documents = api::crds().map(|mut crd| {
        crd.annotations_mut().insert("helm.sh/resource-policy".into(), "keep".into());
        serde_saphyr::to_string(&crd).unwrap().replace("{{", "{{`{{`}}")
    });
    // Helm never upgrades what is in a chart's crds folder, so these are templates.
    let text = format!("{{{{- if .Values.crds.install }}}}\n{}{{{{- end }}}}\n", documents.join("---\n"));
    assert_template("crds.yaml", "src/api", &text);
}

#[test]
fn the_chart_has_the_programs_version() {
    let description = env!("CARGO_PKG_DESCRIPTION");
    let chart = format!(
        "# Generated from Cargo.toml by tests/generated.\napiVersion: v2\nname: modelshard\n\
         description: {description}\nversion: {VERSION}\nappVersion: {VERSION}\n"
    );
    assert_current("config/chart/Chart.yaml", &chart);
}
