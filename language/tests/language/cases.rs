//! The project's sample programs compile, and only the faulty ones are warned of.

use std::path::{Path, PathBuf};

use brownian_language::compile;

/// Each sample's path and text.
pub fn samples() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let root = glob::Pattern::escape(root.to_str().unwrap());
    let paths =
        ["tests/cases", "examples", "bench"].map(|folder| glob::glob(&format!("{root}/{folder}/**/*.hocl")).unwrap());
    let read = |path: PathBuf| (path.clone(), std::fs::read_to_string(path).unwrap());
    paths.into_iter().flatten().map(Result::unwrap).map(read).collect()
}

#[test]
fn samples_compile_with_no_false_warning() {
    let samples = samples();
    assert!(samples.len() > 50);
    for (path, text) in samples {
        let name = path.file_stem().unwrap().to_str().unwrap();
        match compile(name, &text) {
            Ok(compiled) => {
                let warnings: Vec<_> = compiled.warnings.iter().map(|warning| warning.render(name, &text)).collect();
                let expected = usize::from(name.starts_with("warn_") || name == "rules_printed");
                // A program for an open job waits for molecules that it does not make.
                let certain = compiled.warnings.iter().any(|warning| !warning.assumes_closed_job);
                let is_open = text.contains("--open") && !certain;
                assert!(warnings.len() == expected || is_open, "{name}: {}", warnings.join("\n"));
            }
            Err(errors) => assert!(text.contains("// exit: 2"), "{errors}"),
        }
    }
}
