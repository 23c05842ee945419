//! Files that are generated from the source. `UPDATE=1 cargo test --test generated` writes them again.

mod chart;

use std::{env, fs, path::Path};

use kube::ResourceExt;

fn assert_current(path: &str, expected: &str) {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    if env::var_os("UPDATE").is_some() {
        fs::write(&file, expected).expect("the checkout is writable");
    }
    let current = fs::read_to_string(&file).is_ok_and(|text| text == expected);
    assert!(current, "{path} is out of date; run `UPDATE=1 cargo test --test generated`");
}

#[test]
fn the_crds_match_the_types() {
    for crd in modelshard::api::crds() {
        assert_current(&format!("crds/{}.yaml", crd.name_any()), &serde_saphyr::to_string(&crd).unwrap());
    }
}
