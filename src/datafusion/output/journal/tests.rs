//! Deaths at each point of publishing, which a signal is too coarse to pick.

use std::collections::BTreeMap;
use std::process::Command;

use super::super::paths::entries;
use super::super::stage::Stage;
use super::super::target::{Change, Target};
use super::*;

const OLD: &str = "jobend-0000000000000000.csv";
const NEW: &str = "jobend-1111111111111111.csv";

fn put(path: PathBuf, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

fn tree(root: &Path, folder: &Path) -> BTreeMap<String, String> {
    let mut found = BTreeMap::new();
    for path in entries(folder).unwrap().iter().map(|entry| entry.path()) {
        let name = path.strip_prefix(root).unwrap().display().to_string();
        if path.is_dir() {
            found.insert(name, String::new());
            found.extend(tree(root, &path));
        } else {
            found.insert(name, fs::read_to_string(path).unwrap());
        }
    }
    found
}

/// Yesterday's outputs in four folders, and today's stages for them.
fn staged(root: &Path) -> Vec<(Stage, Swap)> {
    put(root.join("a/one.csv"), "old");
    for folder in ["b/replaced", "c/added", "d/emptied"] {
        put(root.join(folder).join("day=1").join(OLD), "old");
        put(root.join(folder).join("README"), "mine");
    }
    let two_days = ["day=2/1111111111111111.csv", "day=3/1111111111111111.csv"];
    let writes: [(_, _, &[&str]); 4] = [
        ("a/one.csv", Change::ReplaceFile, &[""]),
        ("b/replaced", Change::ReplaceFolder, &two_days),
        ("c/added", Change::AddToFolder, &two_days),
        ("d/emptied", Change::ReplaceFolder, &[]),
    ];
    let stage = |(path, change, files): (&str, Change, &[&str])| {
        let target = Target { path: root.join(path), change, extension: "csv".into() };
        let stage = Stage::create(target).unwrap();
        files.iter().for_each(|file| put(stage.file(Path::new(file)), "new"));
        let swap = stage.prepare(&stage.seal().unwrap()).unwrap();
        (stage, swap)
    };
    writes.into_iter().map(stage).collect()
}

/// Publishes the first `steps` steps, then gives a copy of the files as a kill would leave them.
fn killed_after(steps: usize) -> tempfile::TempDir {
    let [live, copy] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (stages, swaps): (Vec<_>, Vec<_>) =
        staged(&live.path().canonicalize().unwrap()).into_iter().unzip();
    let folders: Vec<_> = stages.iter().map(|stage| stage.scratch.path()).collect();
    let leader = folders[0];
    if steps > 0 {
        declare(leader, folders.iter().copied().zip(swaps).collect()).unwrap();
    }
    if steps > 1 {
        commit(leader, &folders).unwrap();
    }
    for (index, stage) in folders.iter().enumerate() {
        if steps > 2 + 2 * index {
            read::<Intent>(stage, INTENT).unwrap().unwrap().swap.apply(stage).unwrap();
        }
        if steps > 3 + 2 * index {
            finish_stage(leader, &relative(leader, stage)).unwrap();
        }
    }
    let copied = Command::new("cp").arg("-R").arg(live.path().join(".")).arg(copy.path()).status();
    assert!(copied.unwrap().success());
    copy
}

fn files(root: &Path) -> Vec<String> {
    let files = tree(root, root).into_iter().filter(|(_, text)| !text.is_empty());
    files
        .map(|(name, text)| format!("{} {text}", name.replace(OLD, "*").replace(NEW, "*")))
        .collect()
}

#[test]
fn a_death_at_any_point_is_undone_or_finished_from_any_folder() {
    let yesterday = [
        "a/one.csv old",
        "b/replaced/README mine",
        "b/replaced/day=1/* old",
        "c/added/README mine",
        "c/added/day=1/* old",
        "d/emptied/README mine",
        "d/emptied/day=1/* old",
    ];
    let today = [
        "a/one.csv new",
        "b/replaced/README mine",
        "b/replaced/day=2/* new",
        "b/replaced/day=3/* new",
        "c/added/README mine",
        "c/added/day=1/* old",
        "c/added/day=2/* new",
        "c/added/day=3/* new",
        "d/emptied/README mine",
    ];
    for steps in 0..=10 {
        for first in ["a", "d"] {
            let copy = killed_after(steps);
            let (root, expected) = (copy.path(), if steps > 1 { &today[..] } else { &yesterday });
            recover(root.join(first)).unwrap();
            let mut published = files(root);
            published.retain(|file| !file.contains(STAGE_PREFIX));
            assert_eq!(published, expected, "{steps} steps, from {first}");

            ["a", "b", "c", "d"].iter().for_each(|folder| recover(root.join(folder)).unwrap());
            assert_eq!(files(root), expected);
            assert!(!tree(root, root).keys().any(|name| name.contains(".jobend")));
            assert_eq!(root.join("b/replaced/day=1").exists(), steps <= 1);
        }
    }
}

#[test]
fn a_death_between_the_two_renames_of_a_file_system_without_exchange_is_mended() {
    let copy = killed_after(2);
    let root = copy.path();
    let stage = Scratch::list(&root.join("c"), STAGE_PREFIX).unwrap().remove(0);
    fs::rename(root.join("c/added"), stage.join("old")).unwrap();
    recover(root.join("c")).unwrap();
    assert_eq!(
        files(&root.join("c")),
        ["added/README mine", "added/day=1/* old", "added/day=2/* new", "added/day=3/* new"]
    );
}

#[test]
fn a_stage_of_another_format_is_neither_published_nor_deleted() {
    let copy = killed_after(2);
    let folder = copy.path().join("a");
    let stage = Scratch::list(&folder, STAGE_PREFIX).unwrap().remove(0);
    put(stage.join(INTENT), r#"{"format": 2, "content": null}"#);
    let error = recover(&folder).unwrap_err().to_string();
    assert!(error.contains("it has format 2"), "{error}");
    assert_eq!(fs::read_to_string(stage.join("new")).unwrap(), "new");
}
