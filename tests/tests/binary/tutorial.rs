//! The transcripts of the tutorial and of the recipes are what the binary prints.

use crate::user::{User, repository};

#[test]
fn each_transcript_is_true() {
    assert!(run_transcripts("docs/tutorial.md") >= 4);
}

#[test]
fn each_recipe_works() {
    assert!(run_transcripts("docs/recipes.md") >= 9);
}

/// Saves the files that a page shows, runs its commands, and gives their count.
fn run_transcripts(page: &str) -> usize {
    let (user, text) = (User::new(), std::fs::read_to_string(repository(page)).unwrap());
    let parts: Vec<_> = text.split("```").collect();
    let mut transcripts = 0;
    for [prose, block] in parts.as_chunks().0 {
        let (language, text) = block.split_once('\n').unwrap();
        if let Some(transcript) = text.strip_prefix("$ brownian ") {
            let (line, printed) = transcript.split_once('\n').unwrap();
            assert_eq!(user.ok(line), printed);
            transcripts += 1;
        } else if let Some(file) = prose.rsplit('`').find(|quoted| quoted.ends_with(&format!(".{language}"))) {
            user.write(file, text);
        }
    }
    transcripts
}
