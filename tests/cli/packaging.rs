use std::{collections::HashSet, fs, path::PathBuf, process::Command};

use anyhow::{Result, ensure};

#[test]
fn the_package_has_every_file_that_the_binary_embeds() -> Result<()> {
    let listing = Command::new(env!("CARGO")).args(["package", "--list", "--allow-dirty", "--offline"]).output()?;
    ensure!(listing.status.success(), "{}", String::from_utf8_lossy(&listing.stderr));
    let packaged: HashSet<PathBuf> = String::from_utf8(listing.stdout)?.lines().flat_map(fs::canonicalize).collect();
    let embeds = regex::Regex::new(r#"include_(?:str|bytes)!\(\s*"([^"]+)""#)?;
    let mut checked = 0;
    for source in packaged
        .iter()
        .filter(|path| path.starts_with(lab::repo_path("src")) && path.extension() == Some("rs".as_ref()))
    {
        for found in embeds.captures_iter(&fs::read_to_string(source)?) {
            let embedded = source.with_file_name(&found[1]).canonicalize()?;
            assert!(packaged.contains(&embedded), "add {} to `include` in Cargo.toml", embedded.display());
            checked += 1;
        }
    }
    assert!(checked > 0);
    Ok(())
}
