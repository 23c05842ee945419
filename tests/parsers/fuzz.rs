//! libFuzzer on the parser that `PARSER` names. Its samples are put in the folder `CORPUS`.

#![no_main]

mod checks;

use std::{env, fs, path::Path, sync::LazyLock};

static PARSER: LazyLock<checks::Parser> = LazyLock::new(|| {
    let name = env::var("PARSER").expect("PARSER is set");
    checks::PARSERS.into_iter().find(|parser| parser.name == name).expect("PARSER names a parser")
});

fn write_samples() {
    let corpus = env::var_os("CORPUS").expect("CORPUS is set");
    for (index, sample) in (PARSER.samples)().iter().enumerate() {
        fs::write(Path::new(&corpus).join(format!("sample-{index}")), sample).expect("the corpus is writable");
    }
}

libfuzzer_sys::fuzz_target!(init: write_samples(), |input: &[u8]| {
    (PARSER.check)(input);
});
