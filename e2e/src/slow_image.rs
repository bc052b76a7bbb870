//! An image whose own layer is served at a pace that the test sets.

use crate::api::text;
use crate::image::ARCHITECTURE;
use crate::{Front, Layer, Pace, Repository, Request};

/// The reply's head and the start of the layer.
const FIRST_BYTES: usize = 2000;

/// Dropping it lets its pulls end, which would otherwise outlive the test on their nodes.
pub struct SlowImage {
    pub image: String,
    pub front: Front,
    pub pace: Pace,
}

impl SlowImage {
    pub fn push(repository: &Repository, layer_bytes: usize, pace: Pace) -> SlowImage {
        SlowImage::push_for(repository, layer_bytes, pace, |_| true)
    }

    /// Only the requests that are `is_paced` are held back.
    pub fn push_for(repository: &Repository, layer_bytes: usize, pace: Pace, is_paced: fn(&Request) -> bool) -> Self {
        SlowImage::serve(repository, layer_bytes, pace, FIRST_BYTES, is_paced)
    }

    /// It stalls halfway through a layer of 4 MB, beyond the reach of a sample.
    pub fn push_with_late_stall(repository: &Repository) -> SlowImage {
        SlowImage::serve(repository, 4_000_000, Pace::stalled(), 2_000_000, |_| true)
    }

    fn serve(
        repository: &Repository,
        layer_bytes: usize,
        pace: Pace,
        free_bytes: usize,
        is_paced: fn(&Request) -> bool,
    ) -> SlowImage {
        let layer = Layer::default().file("filler", &vec![b'x'; layer_bytes]);
        let digest = text(&repository.push_image("1", ARCHITECTURE, layer).layer["digest"]).to_owned();
        let shared = pace.clone();
        let front = Front::start(move |request| {
            let is_held_back = request.path.ends_with(&digest) && is_paced(request);
            shared.forward_after(if is_held_back { free_bytes } else { usize::MAX })
        });
        SlowImage { image: repository.at(&front.host, "1"), front, pace }
    }
}

impl Drop for SlowImage {
    fn drop(&mut self) {
        self.pace.release();
    }
}
