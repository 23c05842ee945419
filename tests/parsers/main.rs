//! The checks that `make fuzz` searches with, on their samples and on simple damage to those.

mod checks;

use checks::PARSERS;

#[test]
fn every_sample_is_accepted_and_no_cut_or_changed_byte_breaks_a_parser() {
    let mut random = fastrand::Rng::with_seed(1);
    for parser in PARSERS {
        for sample in (parser.samples)() {
            assert!((parser.check)(&sample), "{}: {}", parser.name, sample.escape_ascii());
            for _ in 0..200 {
                let (mut damaged, at) = (sample.clone(), random.usize(..sample.len()));
                damaged[at] = random.u8(..);
                (parser.check)(&damaged);
                (parser.check)(&sample[..at]);
            }
        }
    }
}

#[test]
fn a_user_and_password_are_redacted_however_the_url_hides_them() {
    for hidden in ["https://me:secret@sha256:1/a", "https:///me:secret@host/a", "https://\t/me:secret@host/a"] {
        assert!(!modelshard::api::uri::redacted(hidden).contains("secret"), "{hidden}");
    }
}
