//! The CustomResourceDefinitions: the derived schemas, adjusted where JSON Schema and Kubernetes differ.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool, ValidationRule,
};
use kube::CustomResourceExt;
use serde_json::json;

use super::{ModelPool, ModelShard, TrainedModel, names};

/// The definitions in `crds/`.
pub fn crds() -> [CustomResourceDefinition; 3] {
    let [mut pool, shard, mut model] = [ModelPool::crd(), ModelShard::crd(), TrainedModel::crd()].map(|mut crd| {
        crd.metadata.labels = Some([(names::VERSION_LABEL.into(), names::VERSION.into())].into());
        visit(root(&mut crd), &in_kubernetes_terms);
        // An absent field of a status is unknown, not a default.
        visit(status(&mut crd), &|field| field.default = None);
        crd
    });
    root(&mut pool).x_kubernetes_validations = Some(vec![ValidationRule {
        rule: "self.metadata.name.matches('^[a-z]([-a-z0-9]{0,38}[a-z0-9])?$')".into(),
        message: Some("metadata.name must be up to 40 lower-case letters, digits and dashes, a letter first".into()),
        ..ValidationRule::default()
    }]);
    // GitOps tools take an object with no status for healthy; this makes them wait for the controller.
    for crd in [&mut pool, &mut model] {
        status(crd).default = Some(JSON(json!({"observedGeneration": -1})));
    }
    [pool, shard, model]
}

fn in_kubernetes_terms(field: &mut JSONSchemaProps) {
    if let Some(format) = field.format.as_mut().filter(|format| format.starts_with("uint")) {
        format.remove(0);
    }
    if field.additional_properties == Some(JSONSchemaPropsOrBool::Bool(true)) {
        field.additional_properties = None;
        field.x_kubernetes_preserve_unknown_fields = Some(true);
    }
}

fn visit(schema: &mut JSONSchemaProps, change: &impl Fn(&mut JSONSchemaProps)) {
    change(schema);
    for property in schema.properties.iter_mut().flat_map(|properties| properties.values_mut()) {
        visit(property, change);
    }
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        visit(item, change);
    }
    if let Some(JSONSchemaPropsOrBool::Schema(value)) = &mut schema.additional_properties {
        visit(value, change);
    }
}

fn root(crd: &mut CustomResourceDefinition) -> &mut JSONSchemaProps {
    crd.spec.versions[0].schema.get_or_insert_default().open_api_v3_schema.get_or_insert_default()
}

fn status(crd: &mut CustomResourceDefinition) -> &mut JSONSchemaProps {
    root(crd).properties.get_or_insert_default().entry("status".into()).or_default()
}
