use super::*;
use decent_model::Snapshot;
use rand::{Rng, RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;
use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs,
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, symlink},
    },
};

struct Scratch {
    _root: tempfile::TempDir,
    work: PathBuf,
    out: PathBuf,
    objects: PathBuf,
    store: Store,
}

fn scratch() -> Scratch {
    let root = tempfile::tempdir().unwrap();
    let [work, out, objects] = ["work", "out", "objects"].map(|name| root.path().join(name));
    [&work, &out].iter().for_each(|dir| fs::create_dir(dir).unwrap());
    Scratch { store: Store::new(&objects), _root: root, work, out, objects }
}

impl Scratch {
    fn put(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        let path = self.work.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    fn save(&self) -> Snapshot {
        self.store.snapshot(&self.work, |_, _| Ok(true)).unwrap()
    }

    fn restore(&self, snapshot: Snapshot) -> Result<()> {
        let manifest = self.store.manifest(snapshot.manifest)?;
        Restorer::new(&manifest, |chunk| self.store.stored_chunk(chunk))
            .restore(&self.out, Clash::Replace)
    }

    fn objects(&self) -> usize {
        disk::list(&self.objects).unwrap().len()
    }
}

fn contents(dir: &Path) -> Vec<(PathBuf, String)> {
    let describe = |(path, metadata): (PathBuf, fs::Metadata)| {
        let full = dir.join(&path);
        let what = if metadata.is_file() {
            let (mode, time) = (metadata.permissions().mode(), metadata.modified().unwrap());
            format!("{mode:o} {time:?} {}", Digest::of(&fs::read(full).unwrap()))
        } else {
            format!("{:?}", fs::read_link(full).ok())
        };
        (path, what)
    };
    snapshot::walk(dir).map(|found| describe(found.unwrap())).collect()
}

fn noise(seed: u64, size: usize) -> Vec<u8> {
    let mut block = vec![0; size.min(65_537)];
    StdRng::seed_from_u64(seed).fill_bytes(&mut block);
    block.repeat(size / 65_537 + 1)[..size].to_vec()
}

#[test]
fn random_trees_come_back_as_they_were() {
    for seed in 0..8 {
        let (dirs, mut random) = (scratch(), StdRng::seed_from_u64(seed));
        let sizes = [0, 1, 999, (256 << 10) - 1, 256 << 10, 4 << 20, (4 << 20) + 1];
        for n in 0..12 {
            let path = format!("{}f{n}", "d/".repeat(random.random_range(0..3)));
            dirs.put(
                path,
                noise(random.random_range(0..4), sizes[random.random_range(0..sizes.len())]),
            );
        }
        dirs.put(OsStr::from_bytes(b"caf\xe9 \n.txt"), "latin-1");
        dirs.put("zeros", vec![0; 300_000]);
        fs::set_permissions(dirs.work.join("zeros"), fs::Permissions::from_mode(0o500)).unwrap();
        fs::create_dir(dirs.work.join("empty")).unwrap();
        symlink("/nowhere", dirs.work.join("link")).unwrap();
        dirs.restore(dirs.save()).unwrap();
        assert_eq!(contents(&dirs.out), contents(&dirs.work), "seed {seed}");
    }
}

#[test]
fn a_later_snapshot_adds_only_what_changed() {
    let dirs = scratch();
    (0..2_000).for_each(|n| dirs.put(format!("small/{n}"), n.to_string()));
    dirs.put("trajectory", noise(1, 9 << 20));
    dirs.save();
    let before = dirs.objects();
    assert!(before < 30, "{before} objects for 2,001 files");
    dirs.put("small/1000", "changed");
    dirs.put("trajectory", noise(1, 10 << 20));
    dirs.save();
    assert_eq!(dirs.objects() - before, 3, "one pack, the tail and the manifest");
}

#[test]
fn a_flipped_bit_is_found_on_restore_and_on_receipt() {
    let dirs = scratch();
    dirs.put("state", noise(1, 5_000));
    let saved = dirs.save();
    let chunk = dirs.store.manifest(saved.manifest).unwrap().chunks[0];
    let mut stored = dirs.store.stored_chunk(chunk).unwrap();
    stored[2_500] ^= 1;
    fs::write(dirs.objects.join(chunk.to_string()), &stored).unwrap();
    assert!(matches!(dirs.restore(saved), Err(Error::Damaged(_))));
    assert_eq!(contents(&dirs.out), []);
    assert!(matches!(scratch().store.admit_chunk(chunk, &stored), Err(Error::Damaged(_))));
}

#[test]
fn a_manifest_is_held_only_once_its_chunks_are() {
    let (here, there) = (scratch(), scratch());
    here.put("a", "one");
    let digest = here.save().manifest;
    let stored = here.store.stored_manifest(digest).unwrap();
    let missing = there.store.admit_manifest(digest, &stored).unwrap();
    assert!(there.store.manifest(digest).unwrap_err().is_not_found());
    there.store.admit_chunk(missing[0], &here.store.stored_chunk(missing[0]).unwrap()).unwrap();
    assert_eq!(there.store.admit_manifest(digest, &stored).unwrap(), []);
    assert_eq!(there.store.manifest(digest).unwrap().entries().len(), 1);
}

#[test]
fn a_manifest_whose_paths_escape_is_refused() {
    let dir = |path| json!({"path": path, "kind": {"Dir": {"mode": 0}}});
    let link = json!({"path": "l", "kind": {"Link": "/tmp"}});
    let hostile = [
        json!([dir("..")]),
        json!([dir("/tmp/x")]),
        json!([dir("a"), dir("a/../../x")]),
        json!([link, dir("l/x")]),
        json!([dir("l"), link, dir("l/x")]),
        json!([dir("unlisted/x")]),
    ];
    for entries in hostile {
        let json = json!({"format": 1, "entries": entries, "chunks": []}).to_string();
        let stored = zstd::bulk::compress(json.as_bytes(), 1).unwrap();
        let refused = Manifest::decode(Digest::of(json.as_bytes()), &stored);
        assert!(matches!(refused, Err(Error::BadManifest(_))), "{json}");
    }
}

#[test]
fn links_in_the_target_are_not_followed() {
    let (dirs, outside) = (scratch(), scratch());
    outside.put("victim", "untouched");
    dirs.put("d/victim", "new");
    dirs.put("f", "new");
    symlink(&outside.work, dirs.out.join("d")).unwrap();
    symlink(outside.work.join("victim"), dirs.out.join("f")).unwrap();
    dirs.restore(dirs.save()).unwrap();
    assert_eq!(fs::read_to_string(outside.work.join("victim")).unwrap(), "untouched");
    assert_eq!(contents(&dirs.out), contents(&dirs.work));
}

#[test]
fn rolling_back_a_users_directory_loses_nothing() {
    let dirs = scratch();
    dirs.put("state", "old");
    dirs.put("same", "same");
    let manifest = dirs.store.manifest(dirs.save().manifest).unwrap();
    let before = contents(&dirs.work);
    dirs.put("state", "new");
    dirs.put("later/file", "later");
    Restorer::new(&manifest, |chunk| dirs.store.stored_chunk(chunk))
        .roll_back(&dirs.work, &Selection::default(), "2")
        .unwrap();
    assert_eq!(contents(&dirs.work), before);
    let aside = |path| fs::read_to_string(dirs.work.join(".decent-aside/2").join(path)).ok();
    assert_eq!(
        ["state", "later/file", "same"].map(aside),
        [Some("new".into()), Some("later".into()), None]
    );
}

#[test]
fn retaining_one_snapshot_keeps_the_chunks_that_it_shares() {
    let dirs = scratch();
    dirs.put("big", noise(1, 1 << 20));
    dirs.put("small", "1");
    let old = dirs.save();
    dirs.put("small", "2");
    let new = dirs.save();
    dirs.store.retain(&[new.manifest], &[]).unwrap();
    assert_eq!(dirs.objects(), 3);
    assert!(dirs.restore(old).unwrap_err().is_not_found());
    dirs.restore(new).unwrap();
}

#[test]
fn a_filter_keeps_the_parents_of_what_it_wants() {
    let dirs = scratch();
    ["a/b/wanted", "a/other", "c/other"].iter().for_each(|path| dirs.put(path, "x"));
    dirs.restore(dirs.store.snapshot(&dirs.work, |path, _| Ok(path.ends_with("wanted"))).unwrap())
        .unwrap();
    let paths: Vec<_> = contents(&dirs.out).into_iter().map(|(path, _)| path).collect();
    assert_eq!(paths, ["a", "a/b", "a/b/wanted"].map(PathBuf::from));
}

#[test]
fn given_files_get_their_directories() {
    let dirs = scratch();
    let files = ["a/b/x", "a/b/y", "a/z", "a.txt"]
        .map(|path| (PathBuf::from(path), path.as_bytes().to_vec()));
    let saved = dirs.store.snapshot_of(&BTreeMap::from(files)).unwrap();
    dirs.restore(saved).unwrap();
    assert_eq!(
        (saved.files, fs::read_to_string(dirs.out.join("a/b/y")).unwrap()),
        (4, "a/b/y".into())
    );
}

#[test]
fn a_missing_directory_is_an_error_and_not_an_empty_snapshot() {
    let dirs = scratch();
    assert!(
        dirs.store.snapshot(&dirs.work.join("gone"), |_, _| Ok(true)).unwrap_err().is_not_found()
    );
}

#[test]
fn a_link_into_the_directory_follows_it() {
    let dirs = scratch();
    dirs.put("steps/100", "saved");
    symlink(dirs.work.join("steps/100"), dirs.work.join("steps/latest")).unwrap();
    symlink(&dirs.work, dirs.work.join("top")).unwrap();
    let saved = dirs.save();
    dirs.put("steps/100", "written by a replaced attempt");
    dirs.restore(saved).unwrap();
    assert_eq!(fs::read_to_string(dirs.out.join("top/steps/latest")).unwrap(), "saved");
}

#[test]
fn a_snapshot_of_format_1_opens_whole() {
    let (dirs, pack) = (scratch(), b"headtail");
    let file = json!({"File": {"mode": 0o640, "modified": 1_000_000_000, "extents": [[0, 4, 4], [0, 0, 4]]}});
    let entries = json!([
        {"path": "d", "kind": {"Dir": {"mode": 0o755}}},
        {"path": [100, 47, 233], "kind": file},
        {"path": "l", "kind": {"Link": [100, 47, 233]}},
    ]);
    let json = json!({"format": 1, "entries": entries, "chunks": [Digest::of(pack)]}).to_string();
    let manifest = Digest::of(json.as_bytes());
    fs::create_dir(&dirs.objects).unwrap();
    for (name, raw) in [
        (Digest::of(pack).to_string(), &pack[..]),
        (format!("{manifest}.manifest"), json.as_bytes()),
    ] {
        fs::write(dirs.objects.join(name), zstd::bulk::compress(raw, 1).unwrap()).unwrap();
    }
    dirs.restore(Snapshot { manifest, files: 2, bytes: 8 }).unwrap();
    assert_eq!(fs::read_to_string(dirs.out.join("l")).unwrap(), "tailhead");
}

#[test]
fn a_file_of_a_later_format_is_refused_and_not_misread() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("file");
    disk::write_versioned(&path, 2, &"kept", disk::Outlives::Process).unwrap();
    assert_eq!(std::fs::read_to_string(&path).unwrap(), r#"[2,"kept"]"#);
    assert_eq!(disk::read_versioned(&path, 2).unwrap(), Some("kept".to_owned()));
    let refusal = disk::read_versioned::<String>(&path, 1).unwrap_err().to_string();
    assert!(refusal.ends_with("it has format 2, and this release reads 1"), "{refusal}");
}

const MIB: usize = 1 << 20;

fn random(seed: u64, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    StdRng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}

/// An image as DMTCP writes it, of areas at these addresses.
fn image_of(areas: &[(u64, &[u8])]) -> Vec<u8> {
    let page = |fields: &[u8]| [fields, &[0; 4096][fields.len()..]].concat();
    let header = page(b"DMTCP_CHECKPOINT_IMAGE_v4.0\n");
    let area = |&(address, data): &(u64, &[u8])| {
        [&page(&[address, 0, data.len() as u64].map(u64::to_le_bytes).concat()), data].concat()
    };
    [header.clone(), header, areas.iter().flat_map(area).collect(), page(&[])].concat()
}

impl Scratch {
    fn bytes(&self) -> usize {
        disk::list(&self.objects)
            .unwrap()
            .iter()
            .map(|(_, path)| path.metadata().unwrap().len() as usize)
            .sum()
    }

    /// Stores an image and checks that it comes back. Returns the bytes that it added too.
    fn absorb(&self, image: &[u8], last: Option<&Manifest>) -> (Manifest, usize) {
        self.put("ckpt.dmtcp", image);
        let before = self.bytes();
        let manifest = self.store.absorb(&self.work, last).unwrap();
        let added = self.bytes() - before;
        self.restore(self.store.seal_snapshot(&manifest).unwrap()).unwrap();
        assert!(fs::read(self.out.join("ckpt.dmtcp")).unwrap() == image);
        (manifest, added)
    }

    /// Returns the bytes that had to be read too.
    fn capture(&self, known: &Known, selection: &Selection) -> (Snapshot, Known, usize) {
        let mut capture = Capture::list(&self.work, |_, _| Ok(true)).unwrap();
        capture.spare(known, &self.store, selection).unwrap();
        let bytes = capture.bytes() as usize;
        capture.set_aside(&self.out).unwrap();
        let (manifest, known) = capture.store(&self.store).unwrap();
        (self.store.seal_snapshot(&manifest).unwrap(), known, bytes)
    }
}

fn appending() -> Selection {
    Selection::of(&decent_model::CheckpointPolicy {
        append_only: vec!["*.xtc".into()],
        ..Default::default()
    })
}

#[test]
fn memory_that_has_not_changed_is_not_stored_again_wherever_it_lies_in_the_image() {
    let (dirs, mut heap) = (scratch(), random(1, 12 * MIB));
    let (first, added) = dirs.absorb(&image_of(&[(0x7000_3000, &heap)]), None);
    assert!(added > 12 * MIB);
    heap[5 * MIB] ^= 1;
    let (second, added) =
        dirs.absorb(&image_of(&[(0x1000, &[7; 4099]), (0x7000_3000, &heap)]), Some(&first));
    assert!(added < MIB / 4, "{added}");

    // A chunk that has gone is not counted on, and one that is mostly dead is not kept alive.
    fs::remove_file(dirs.objects.join(first.chunks[0].to_string())).unwrap();
    heap[4 * MIB..7 * MIB + MIB / 2].copy_from_slice(&random(2, 3 * MIB + MIB / 2));
    let (third, _) = dirs.absorb(&image_of(&[(0x7000_3000, &heap)]), Some(&second));
    let (fourth, _) = dirs.absorb(&image_of(&[(0x7000_3000, &heap)]), Some(&third));
    assert!(third.chunks.contains(&first.chunks[1]) && !fourth.chunks.contains(&first.chunks[1]));
}

#[test]
fn an_image_that_is_cut_short_or_malformed_is_refused() {
    let (dirs, image) = (scratch(), image_of(&[(0x1000, &[1; 8192])]));
    let longer = [&image[..], b"more"].concat();
    for broken in
        [&image[..image.len() - 1], &image[..13_000], &image[4096..], &longer, b"\x1f\x8b"]
    {
        dirs.put("ckpt.dmtcp", broken);
        assert!(dirs.store.absorb(&dirs.work, None).is_err());
    }
}

#[test]
fn files_may_change_as_soon_as_they_have_been_set_aside() {
    let dirs = scratch();
    ["a", "b/c", "d"]
        .iter()
        .zip([10, 5 * MIB, 0])
        .for_each(|(name, size)| dirs.put(name, noise(1, size)));
    let (before, mut capture) =
        (contents(&dirs.work), Capture::list(&dirs.work, |_, _| Ok(true)).unwrap());
    capture.set_aside(&dirs.out).unwrap();
    fs::remove_dir_all(&dirs.work).unwrap();
    dirs.restore(dirs.store.seal_snapshot(&capture.store(&dirs.store).unwrap().0).unwrap())
        .unwrap();
    assert_eq!(contents(&dirs.out), before);
}

#[test]
fn a_file_that_only_grows_costs_its_tail_unless_it_was_written_afresh() {
    let (dirs, data) = (scratch(), random(3, 14 * MIB));
    let mut known = Known::default();
    let cases = [
        (&data[..9 * MIB], 9),
        (&data[..13 * MIB], 5),
        (&data[..], 2),
        (&data[MIB..], 13),
        (&data[MIB..3 * MIB], 2),
    ];
    for (written, read) in cases {
        dirs.put("md.xtc", written);
        let (snapshot, bytes);
        (snapshot, known, bytes) = dirs.capture(&known, &appending());
        dirs.restore(snapshot).unwrap();
        assert!(
            bytes == read * MIB && fs::read(dirs.out.join("md.xtc")).unwrap() == written,
            "{bytes} for {read} MiB"
        );
    }
}

#[test]
fn a_large_file_is_read_again_until_its_stamp_can_be_trusted_and_whenever_that_changes() {
    let dirs = scratch();
    dirs.put("table", random(4, MIB));
    let (began, mut known) = (std::time::Instant::now(), Known::default());
    while !disk::is_memory(&dirs.work) {
        let bytes;
        (_, known, bytes) = dirs.capture(&known, &Selection::default());
        if bytes == 0 {
            assert!(began.elapsed().as_millis() > 1900);
            break;
        }
        assert!(began.elapsed().as_secs() < 60, "it is read every time");
        std::thread::sleep(std::time::Duration::from_millis(200));
    }
    dirs.put("table", random(5, MIB));
    assert_eq!(dirs.capture(&known, &Selection::default()).2, MIB);
}

#[test]
fn a_growing_file_is_linked_only_from_a_directory_that_nothing_can_still_write_to() {
    let data = random(6, 6 * MIB);
    for (is_quiet, in_place) in [(false, false), (true, false), (true, true)] {
        let dirs = scratch();
        dirs.put("out/md.xtc", &data[..5 * MIB]);
        let manifest = dirs.store.manifest(dirs.save().manifest).unwrap();
        dirs.put("out/md.xtc", &data);
        let to = if in_place { &dirs.work } else { &dirs.out };
        let mut restorer = Restorer::new(&manifest, |_| panic!("a chunk was read"));
        restorer.take_over((&dirs.work, is_quiet), to, &appending(), "2");
        restorer.roll_back(to, &appending(), "2").unwrap();
        assert!(fs::read(to.join("out/md.xtc")).unwrap() == data[..5 * MIB]);
        match (is_quiet, in_place) {
            (false, _) => assert!(fs::read(dirs.work.join("out/md.xtc")).unwrap() == data),
            (true, false) => {
                let inode = |dir: &Path| {
                    std::os::unix::fs::MetadataExt::ino(&dir.join("out/md.xtc").metadata().unwrap())
                };
                assert_eq!(inode(&dirs.work), inode(to));
            }
            (true, true) => assert!(
                fs::read(to.join(".decent-aside/2/out/md.xtc.tail")).unwrap() == data[5 * MIB..]
            ),
        }
    }
}

#[test]
fn a_quota_refuses_what_does_not_fit_and_counts_what_is_collected() {
    let (one, other) = (scratch(), scratch());
    let quota = Quota::new(Some(3 * MIB as u64), Some(4 * MIB as u64)).map(std::sync::Arc::new);
    let save = |dirs: &Scratch, seed, size| {
        dirs.put("data", random(seed, size));
        dirs.store
            .clone()
            .limited(quota.clone())
            .snapshot(&dirs.work, |_, _| Ok(true))
            .map_err(|error| error.to_string())
    };
    let kept = save(&one, 1, 2 * MIB).unwrap();
    assert!(
        save(&one, 2, 2 * MIB).unwrap_err().contains("job's store has reached its quota of 3Mi")
    );
    assert!(save(&other, 3, 2 * MIB).unwrap_err().contains("whole store"));
    one.restore(kept).unwrap();
    one.store.clone().limited(quota.clone()).retain(&[], &[]).unwrap();
    save(&other, 3, 2 * MIB).unwrap();
}

#[test]
fn a_damaged_chunk_is_scrubbed_away_and_stored_again_by_the_next_snapshot() {
    let dirs = scratch();
    dirs.put("md.xtc", random(7, 9 * MIB));
    let (snapshot, known, _) = dirs.capture(&Known::default(), &appending());
    let chunk = dirs.store.manifest(snapshot.manifest).unwrap().chunks[1];
    fs::write(dirs.objects.join(chunk.to_string()), b"rot").unwrap();
    assert_eq!((dirs.store.scrub().unwrap(), dirs.store.holds(snapshot.manifest)), (1, false));
    assert_eq!(dirs.capture(&known, &appending()).2, 5 * MIB);
    dirs.restore(snapshot).unwrap();
}
