//! The tutorial's transcripts are what the binary prints.

use crate::user::{User, repository};

#[test]
fn each_transcript_is_true() {
    let (user, tutorial) = (User::new(), std::fs::read_to_string(repository("docs/tutorial.md")).unwrap());
    let parts: Vec<_> = tutorial.split("```").collect();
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
    assert!(transcripts >= 4);
}
