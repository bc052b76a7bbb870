//! Hand-made images, pushed to the store that all of the cluster's registries share.
//!
//! Whatever is pushed is given back as its OCI descriptor.

use std::sync::LazyLock;

use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::PLAIN;
use crate::api::{self, text};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const INDEX: &str = "application/vnd.oci.image.index.v1+json";
const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";
pub const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

/// The layer with busybox, which every node already has from its pause image.
static BASE_LAYER: LazyLock<Value> = LazyLock::new(|| {
    let url = format!("http://{PLAIN}/v2/pause/manifests/1");
    let reply = api::http(|client| client.get(url).header("accept", MANIFEST)).expect("the pause image exists");
    serde_json::from_str::<Value>(reply.body()).expect("a manifest is JSON")["layers"][0].take()
});

#[derive(Clone)]
pub struct Repository {
    pub name: String,
}

/// An image that was pushed: the descriptors of its parts.
pub struct Image {
    pub manifest: Value,
    pub config: Value,
    /// The top layer, which is this image's alone, so that a node has to fetch it.
    pub layer: Value,
}

impl Repository {
    /// The reference to a tag or digest of this repository, at a registry.
    pub fn at(&self, registry: &str, version: &str) -> String {
        format!("{registry}/{}{}{version}", self.name, if version.contains(':') { '@' } else { ':' })
    }

    /// Pushes an image that runs and sleeps.
    pub fn push(&self, tag: &str) -> Image {
        self.push_image(tag, ARCHITECTURE, Layer::default())
    }

    /// Pushes such an image with this architecture, and this layer on top of busybox.
    pub fn push_image(&self, tag: &str, architecture: &str, layer: Layer) -> Image {
        let mount = self.url(&format!("blobs/uploads/?from=pause&mount={}", text(&BASE_LAYER["digest"])));
        api::http(|client| client.post(mount)).expect("the base layer can be mounted");
        let layer = layer.file("identity", format!("{} {tag} {architecture}", self.name).as_bytes());
        let layer = self.push_blob(LAYER, &layer.finish());
        let config = json!({
            "os": "linux",
            "architecture": architecture,
            "config": {"Entrypoint": ["/busybox", "sleep", "inf"]},
            "rootfs": {"type": "layers", "diff_ids": [BASE_LAYER["digest"], layer["digest"]]},
        });
        let config = self.push_blob(CONFIG, config.to_string().as_bytes());
        let manifest =
            json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": [*BASE_LAYER, layer]});
        Image { manifest: self.push_manifest(tag, &manifest), config, layer }
    }

    /// Pushes an index with one image for each architecture. Those are tagged `TAG-ARCHITECTURE`.
    pub fn push_index(&self, tag: &str, architectures: &[&str]) -> Value {
        let manifests = architectures.iter().map(|architecture| {
            let mut entry = self.push_image(&format!("{tag}-{architecture}"), architecture, Layer::default()).manifest;
            entry["platform"] = json!({"os": "linux", "architecture": architecture});
            entry
        });
        self.push_manifest(
            tag,
            &json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": Value::from_iter(manifests)}),
        )
    }

    /// Pushes a Helm chart, which is no image.
    pub fn push_chart(&self, tag: &str) {
        let config = self.push_blob("application/vnd.cncf.helm.config.v1+json", br#"{"name":"web"}"#);
        let layers = [self.push_blob("application/vnd.cncf.helm.chart.content.v1.tar+gzip", b"a chart")];
        self.push_manifest(
            tag,
            &json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": layers}),
        );
    }

    /// Pushes any manifest, as its own `mediaType`.
    pub fn push_manifest(&self, tag: &str, manifest: &Value) -> Value {
        let media_type = text(&manifest["mediaType"]);
        let body = manifest.to_string();
        let descriptor = describe(media_type, body.as_bytes());
        let url = self.url(&format!("manifests/{tag}"));
        api::http(|client| client.put(url).header("content-type", media_type).body(body))
            .expect("the manifest is accepted");
        descriptor
    }

    pub fn push_blob(&self, media_type: &str, content: &[u8]) -> Value {
        let descriptor = describe(media_type, content);
        let upload = api::http(|client| client.post(self.url("blobs/uploads/"))).expect("an upload starts");
        let location = upload.headers()["location"].to_str().expect("a location is text");
        let url = format!("{location}&digest={}", text(&descriptor["digest"]));
        api::http(|client| client.put(url).body(content.to_vec())).expect("the blob is accepted");
        descriptor
    }

    /// Deletes a manifest with its tags, or a blob.
    pub fn delete(&self, descriptor: &Value) {
        let kind = if [MANIFEST, INDEX].contains(&text(&descriptor["mediaType"])) { "manifests" } else { "blobs" };
        let url = self.url(&format!("{kind}/{}", text(&descriptor["digest"])));
        api::http(|client| client.delete(url)).expect("the registry deletes it");
    }

    fn url(&self, path: &str) -> String {
        format!("http://{PLAIN}/v2/{}/{path}", self.name)
    }
}

fn describe(media_type: &str, content: &[u8]) -> Value {
    let hash: String = digest(&SHA256, content).as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    json!({"mediaType": media_type, "digest": format!("sha256:{hash}"), "size": content.len()})
}

/// An uncompressed tar archive.
#[derive(Default)]
pub struct Layer(Vec<u8>);

const BLOCK: usize = 512;

impl Layer {
    pub fn file(self, name: &str, content: &[u8]) -> Layer {
        self.entry(name, "0", "0000644", "", content)
    }

    pub fn program(self, name: &str, content: &[u8]) -> Layer {
        self.entry(name, "0", "0000755", "", content)
    }

    /// With a target that isn't in the image, the layer can't be extracted.
    pub fn hard_link(self, name: &str, target: &str) -> Layer {
        self.entry(name, "1", "0000644", target, &[])
    }

    fn entry(mut self, name: &str, kind: &str, mode: &str, target: &str, content: &[u8]) -> Layer {
        let put =
            |header: &mut [u8], at: usize, field: &str| header[at..][..field.len()].copy_from_slice(field.as_bytes());
        let mut header = [0; BLOCK];
        let size = format!("{:011o}", content.len());
        // The ustar offsets of the name, mode, size, checksum (blank while it is summed), kind, target and magic.
        for (at, field) in
            [(0, name), (100, mode), (124, &size), (148, "        "), (156, kind), (157, target), (257, "ustar\x0000")]
        {
            put(&mut header, at, field);
        }
        let checksum: u32 = header.iter().map(|&byte| u32::from(byte)).sum();
        put(&mut header, 148, &format!("{checksum:06o}\0"));
        self.0.extend(header.iter().chain(content));
        self.0.resize(self.0.len().next_multiple_of(BLOCK), 0);
        self
    }

    fn finish(mut self) -> Vec<u8> {
        self.0.extend([0; 2 * BLOCK]);
        self.0
    }
}
