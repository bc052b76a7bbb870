//! The manifests behind a `-f`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, ensure};

use crate::cli::input;
use crate::cli::manifests::{self, Manifests};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

pub fn read(path: &Path, namespace: &str, manifests: &mut Manifests) -> anyhow::Result<()> {
    let mut files = Vec::new();
    if path != input::STDIN && path.is_dir() {
        find(path, &mut files).with_context(|| format!("can't read {}", input::name(path)))?;
    } else {
        files.push(path.to_owned());
    }
    let before = manifests.objects;
    for file in files {
        let name = input::name(&file);
        manifests.read(&name, &input::read(&file, manifests::MAX_BYTES)?, namespace).context(name)?;
    }
    // A renderer that failed leaves an empty pipe, which must not pass for "all pull".
    ensure!(manifests.objects > before, "{} holds no Kubernetes object", input::name(path));
    Ok(())
}

/// In order of name. Hidden entries are left out, and so are links to folders, which may form a loop.
fn find(folder: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    let mut entries: Vec<fs::DirEntry> = fs::read_dir(folder)?.collect::<Result<_, _>>()?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let path = entry.path();
        let is_manifest =
            path.extension().is_some_and(|found| EXTENSIONS.iter().any(|known| found.eq_ignore_ascii_case(known)));
        if entry.file_type()?.is_dir() {
            find(&path, files)?;
        } else if is_manifest && path.is_file() {
            files.push(path);
        }
    }
    Ok(())
}
