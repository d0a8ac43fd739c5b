//! Makes the session's certificate authority, and points the session's programs at it.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair, KeyUsagePurpose};
use vaultsudo_common::Bytes;
use vaultsudo_common::trust::{ADDED, ALL, AUTHORITY, ROOTS_BYTES, Trust, system_bundle};

/// For programs that bring a bundle of their own. Node adds to its own, and a short file keeps its
/// start quick.
const ALWAYS: [(&str, &str); 5] = [
    ("SSL_CERT_FILE", ALL),
    ("REQUESTS_CA_BUNDLE", ALL),
    ("CURL_CA_BUNDLE", ALL),
    ("NODE_EXTRA_CA_CERTS", ADDED),
    ("DENO_CERT", ADDED),
];
/// These would put another bundle in the place of ours.
const IF_SET: [&str; 6] = [
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "npm_config_cafile",
    "NPM_CONFIG_CAFILE",
];

/// `folder` is where the session finds the bundles. `for_git` are the files that git's configuration
/// names, which its variable overrides.
pub fn establish(
    env: &mut Vec<(Bytes, Bytes)>,
    folder: &Path,
    for_git: Vec<PathBuf>,
) -> Result<Trust> {
    env.extend(for_git.into_iter().map(|file| ("GIT_SSL_CAINFO".into(), file.into())));
    let mut named = BTreeSet::new();
    for (name, file) in ALWAYS.into_iter().chain(IF_SET.map(|name| (name, ALL))) {
        let old: Vec<_> = env.extract_if(.., |(own, _)| own.0 == name.as_bytes()).collect();
        if !old.is_empty() || !IF_SET.contains(&name) {
            env.push((name.into(), folder.join(file).into()));
        }
        named.extend(old.into_iter().map(|(_, path)| path.as_path().to_owned()));
    }
    // A file that cannot be read gave its program no trust either.
    let roots = beyond_system(named.iter().filter_map(|path| std::fs::read(path).ok()).collect());
    ensure!(
        roots.len() <= ROOTS_BYTES,
        "SSL_CERT_FILE and its like name over {ROOTS_BYTES} bytes of certificates that the system \
         lacks. Add them to the system's store instead"
    );
    let (key, certificate) = authority().context("cannot make the session's certificate")?;
    Ok(Trust { key, certificate, roots })
}

fn authority() -> Result<(String, String)> {
    // The library's default is P-384, which takes a millisecond more.
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, AUTHORITY);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok((key.serialize_pem(), params.self_signed(&key)?.pem()))
}

/// Only certificates are taken: such a file can hold a private key too.
fn beyond_system(files: Vec<Vec<u8>>) -> String {
    if files.is_empty() {
        return String::new();
    }
    let certificates = |file: &[u8]| {
        let blocks = pem::parse_many(file).unwrap_or_default().into_iter();
        blocks.filter(|block| block.tag() == "CERTIFICATE").collect::<Vec<_>>()
    };
    let system = system_bundle();
    let mut known: HashSet<_> = HashSet::new();
    let mut others = files.iter().filter(|file| **file != system).peekable();
    if others.peek().is_some() {
        known.extend(certificates(&system).into_iter().map(pem::Pem::into_contents));
    }
    let all = others.flat_map(|file| certificates(file));
    pem::encode_many(&all.filter(|it| known.insert(it.contents().to_vec())).collect::<Vec<_>>())
}
