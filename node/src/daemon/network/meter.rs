//! Counts and caps the bytes that pass through every stream, whatever its protocol.

use std::collections::HashMap;
use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::{AsyncRead, AsyncWrite, FutureExt};
use libp2p::core::muxing::{StreamMuxer, StreamMuxerBox, StreamMuxerEvent, StreamMuxerExt, SubstreamBox};
use libp2p::relay::HOP_PROTOCOL_NAME;
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep, sleep_until};

/// Under a cap, streams take turns in slices of this size.
const SLICE: usize = 16 * 1024;
/// Heartbeats and receipts are this small, and go ahead of bulk data unless the cap is badly overdrawn.
const SMALL: usize = 1024;
const OVERDRAFT: Duration = Duration::from_secs(5);
/// Unused allowance is kept this long, which makes up for timers that fire late.
const BURST: Duration = Duration::from_millis(50);
/// A stream names its protocol within its first bytes.
const NEGOTIATION_BYTES: usize = 128;

#[derive(Default)]
pub struct Meter {
    pub sent: AtomicU64,
    pub received: AtomicU64,
    pub all: Cap,
    pub relayed: Cap,
    volunteer_rate: u64,
    volunteers: Mutex<HashMap<libp2p::PeerId, Weak<Cap>>>,
}

impl Meter {
    pub fn new(settings: &config::Settings) -> Self {
        let meter = Self { volunteer_rate: settings.volunteer_bandwidth.as_u64(), ..Self::default() };
        meter.relayed.set(Some(settings.relay_bandwidth.as_u64()));
        meter
    }

    /// The cap that all the connections of one holder of a public ticket share.
    pub fn volunteer(&self, peer: libp2p::PeerId) -> Arc<Cap> {
        let mut volunteers = self.volunteers.lock();
        volunteers.retain(|_, cap| cap.strong_count() > 0);
        volunteers.get(&peer).and_then(Weak::upgrade).unwrap_or_else(|| {
            let cap = Arc::new(Cap { bytes_per_second: self.volunteer_rate.into(), ..Cap::default() });
            volunteers.insert(peer, Arc::downgrade(&cap));
            cap
        })
    }
}

#[derive(Default)]
pub struct Cap {
    /// Zero for no cap.
    bytes_per_second: AtomicU64,
    paid_until: Mutex<Option<Instant>>,
}

impl Cap {
    pub fn set(&self, bytes_per_second: Option<u64>) {
        self.bytes_per_second.store(bytes_per_second.unwrap_or(0), Relaxed);
        *self.paid_until.lock() = None;
    }

    fn is_set(&self) -> bool {
        self.bytes_per_second.load(Relaxed) > 0
    }

    /// Charges for bytes that have passed, and says until when their stream must rest.
    fn charge(&self, bytes: usize) -> Option<Instant> {
        let rate = Some(self.bytes_per_second.load(Relaxed)).filter(|&rate| rate > 0)?;
        let now = Instant::now();
        let mut paid_until = self.paid_until.lock();
        let start = paid_until.map_or(now, |paid| paid.max(now.checked_sub(BURST).unwrap_or(now)));
        let end = *paid_until.insert(start + Duration::from_secs_f64(bytes as f64 / rate as f64));
        (end > if bytes <= SMALL { now + OVERDRAFT } else { now }).then_some(end)
    }
}

pub struct MeteredMuxer {
    pub inner: StreamMuxerBox,
    pub meter: Arc<Meter>,
    pub volunteer: Option<Arc<Cap>>,
}

impl MeteredMuxer {
    fn stream(&self, inner: SubstreamBox, unexamined: usize) -> MeteredStream {
        MeteredStream {
            inner,
            meter: self.meter.clone(),
            volunteer: self.volunteer.clone(),
            unexamined,
            relayed: false,
            rests: [None, None],
        }
    }
}

impl StreamMuxer for MeteredMuxer {
    type Substream = MeteredStream;
    type Error = io::Error;

    fn poll_inbound(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<MeteredStream>> {
        self.inner.poll_inbound_unpin(cx).map_ok(|inner| self.stream(inner, NEGOTIATION_BYTES))
    }

    fn poll_outbound(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<MeteredStream>> {
        self.inner.poll_outbound_unpin(cx).map_ok(|inner| self.stream(inner, 0))
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.inner.poll_close_unpin(cx)
    }

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<StreamMuxerEvent>> {
        self.inner.poll_unpin(cx)
    }
}

pub struct MeteredStream {
    inner: SubstreamBox,
    meter: Arc<Meter>,
    volunteer: Option<Arc<Cap>>,
    unexamined: usize,
    /// This node accepted the stream as a relay. Both directions of a circuit pass through that one stream.
    relayed: bool,
    /// For reading and for writing.
    rests: [Option<Pin<Box<Sleep>>>; 2],
}

const READ: usize = 0;
const WRITE: usize = 1;

impl MeteredStream {
    /// Waits out the stream's rest, and says how many of `wanted` bytes may pass.
    fn poll_allowance(&mut self, direction: usize, wanted: usize, cx: &mut Context<'_>) -> Poll<usize> {
        if let Some(rest) = &mut self.rests[direction] {
            ready!(rest.poll_unpin(cx));
            self.rests[direction] = None;
        }
        Poll::Ready(if self.relayed || self.volunteer.is_some() || self.meter.all.is_set() {
            wanted.min(SLICE)
        } else {
            wanted
        })
    }

    fn charge(&mut self, direction: usize, bytes: usize) {
        [&self.meter.received, &self.meter.sent][direction].fetch_add(bytes as u64, Relaxed);
        let caps = [Some(&self.meter.all), self.relayed.then_some(&self.meter.relayed), self.volunteer.as_deref()];
        self.rests[direction] =
            caps.into_iter().flatten().filter_map(|cap| cap.charge(bytes)).max().map(|end| Box::pin(sleep_until(end)));
    }
}

impl AsyncRead for MeteredStream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        let allowed = ready!(self.poll_allowance(READ, buffer.len(), cx));
        let read = ready!(Pin::new(&mut self.inner).poll_read(cx, &mut buffer[..allowed]))?;
        self.charge(READ, read);
        Poll::Ready(Ok(read))
    }
}

impl AsyncWrite for MeteredStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let allowed = ready!(self.poll_allowance(WRITE, bytes.len(), cx));
        let written = ready!(Pin::new(&mut self.inner).poll_write(cx, &bytes[..allowed]))?;
        // libp2p's relay has no rate limit of its own, so its streams are known by the name that this node echoes.
        let name = HOP_PROTOCOL_NAME;
        let name: &str = name.as_ref();
        self.relayed |= bytes[..written.min(self.unexamined)].windows(name.len()).any(|echo| echo == name.as_bytes());
        self.unexamined = self.unexamined.saturating_sub(written);
        self.charge(WRITE, written);
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_close(cx)
    }
}
