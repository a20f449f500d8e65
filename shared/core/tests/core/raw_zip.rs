//! Writes ZIPs byte by byte, since a library's writer will not repeat a name, lie about a size or
//! imitate another tool.

use std::io::Write;

pub const DELTA: &str = r#"{"mode": "delta"}"#;

#[derive(Clone, Debug, Default)]
pub struct File {
    pub name: Vec<u8>,
    pub data: Vec<u8>,
    /// 0 is Store, 8 Deflate and 9 Deflate64, which reads Deflate that has no 258-byte match.
    pub method: u16,
    pub encrypted: bool,
    /// The sizes follow the data, as from a writer that cannot seek.
    pub streamed: bool,
    pub zip64: bool,
    pub claimed_size: Option<u64>,
}

pub fn file(name: impl AsRef<[u8]>, data: impl AsRef<[u8]>) -> File {
    File { name: name.as_ref().into(), data: data.as_ref().into(), ..File::default() }
}

/// A delta tick with one file.
pub fn tick_zip(data: impl AsRef<[u8]>) -> Vec<u8> {
    zip(&[file("_manifest.json", DELTA), file("t.parquet", data)])
}

/// Appends little-endian numbers, each with its width in bytes.
fn put(out: &mut Vec<u8>, fields: &[(u64, usize)]) {
    fields.iter().for_each(|(value, width)| out.extend(&value.to_le_bytes()[..*width]));
}

pub fn zip(files: &[File]) -> Vec<u8> {
    let mut out = Vec::new();
    let mut directory = Vec::new();
    files.iter().for_each(|file| append(file, &mut out, &mut directory));
    let count = files.len() as u64;
    let start = out.len() as u64;
    let length = directory.len() as u64;
    out.extend(directory);
    let mut end = [(count, 2), (count, 2), (length, 4), (start, 4)];
    if files.iter().any(|file| file.zip64) {
        put(&mut out, &[(0x0606_4b50, 4), (44, 8), (45, 2), (45, 2), (0, 8)]);
        put(&mut out, &end.map(|(value, _)| (value, 8)));
        put(&mut out, &[(0x0706_4b50, 4), (0, 4), (start + length, 8), (1, 4)]);
        end = end.map(|(_, width)| (u64::MAX, width));
    }
    put(&mut out, &[(0x0605_4b50, 4), (0, 4)]);
    put(&mut out, &end);
    put(&mut out, &[(0, 2)]);
    out
}

fn append(file: &File, out: &mut Vec<u8>, directory: &mut Vec<u8>) {
    let mut packed = file.data.clone();
    if file.method != 0 {
        let mut encoder =
            flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&file.data).unwrap();
        packed = encoder.finish().unwrap();
    }
    let mut crc = flate2::Crc::new();
    crc.update(&file.data);
    let size = file.claimed_size.unwrap_or(file.data.len() as u64);
    let mut sizes = [(crc.sum().into(), 4), (packed.len() as u64, 4), (size, 4)];
    let mut extra = Vec::new();
    if file.zip64 {
        put(&mut extra, &[(1, 2), (16, 2), (size, 8), (packed.len() as u64, 8)]);
        sizes[1].0 = u64::MAX;
        sizes[2].0 = u64::MAX;
    }
    let flags = u64::from(file.encrypted) | u64::from(file.streamed) << 3;
    let common = [(45, 2), (flags, 2), (file.method.into(), 2), (0, 2), (0x5ca8, 2)];
    let lengths = [(file.name.len() as u64, 2), (extra.len() as u64, 2)];

    put(directory, &[(0x0201_4b50, 4), (45, 2)]);
    put(
        directory,
        &[&common[..], &sizes, &lengths, &[(0, 6), (0, 4), (out.len() as u64, 4)]].concat(),
    );
    directory.extend([&file.name[..], &extra].concat());

    put(out, &[(0x0403_4b50, 4)]);
    put(out, &[&common[..], &if file.streamed { [(0, 4); 3] } else { sizes }, &lengths].concat());
    out.extend([&file.name[..], &extra, &packed].concat());
    if file.streamed {
        put(out, &[&[(0x0807_4b50, 4)], &sizes[..]].concat());
    }
}
