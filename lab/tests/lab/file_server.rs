use anyhow::Result;
use lab::{FileServer, Scratch, http};

#[tokio::test]
async fn files_are_served_whole_and_by_range() -> Result<()> {
    let folder = Scratch::new("test")?;
    std::fs::write(folder.join("digits"), "0123456789")?;
    let server = FileServer::start(&folder)?;
    let cases = [("", 200, "0123456789"), ("bytes=7-", 206, "789"), ("bytes=1-2", 206, "12"), ("bytes=10-", 416, "")];
    for (range, status, body) in cases {
        let response = http().get(server.url("digits")).header("range", range).send().await?;
        assert_eq!((response.status().as_u16(), response.text().await?.as_str()), (status, body));
    }
    assert_eq!(http().get(server.url("absent")).send().await?.status(), 404);
    assert_eq!(server.requests_for("digits"), cases.len());
    Ok(())
}

#[tokio::test]
async fn the_mirror_serves_a_real_model_by_commit() -> Result<()> {
    let server = FileServer::start(lab::hub::mirror()?)?;
    let repo = lab::hub::EMBEDDING;
    let info = lab::json_of(http().get(server.url(&format!("api/models/{repo}/revision/main")))).await?;
    let config = format!("{repo}/resolve/{}/config.json", info["sha"].as_str().unwrap());
    assert_eq!(lab::json_of(http().get(server.url(&config))).await?["model_type"], "bert");
    Ok(())
}
