//! Counts and caps the bytes that pass through every stream, whatever its protocol.

use std::collections::HashMap;
use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::{AsyncRead, AsyncWrite, FutureExt};
use libp2p::StreamProtocol;
use libp2p::core::muxing::{StreamMuxer, StreamMuxerBox, StreamMuxerEvent, StreamMuxerExt, SubstreamBox};
use libp2p::relay::HOP_PROTOCOL_NAME;
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep, sleep_until};

use super::wire::Lane;

/// Under a cap, streams take turns in slices of this size.
const SLICE: usize = 16 * 1024;
/// Pings and most seals are this small.
const SMALL: usize = 1024;
/// How far the cap may be overdrawn for a small message, and for any other that is not bulk data. Bulk data waits
/// until nothing is owed, so it can never keep the others waiting.
const SMALL_OVERDRAFT: Duration = Duration::from_secs(5);
const OVERDRAFT: Duration = Duration::from_secs(2);
/// Streams that wait for one cap wake this far apart at random, so that none always comes last.
const JITTER_MICROS: u64 = 3000;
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

    fn charge(&self, bytes: usize) {
        let Some(rate) = Some(self.bytes_per_second.load(Relaxed)).filter(|&rate| rate > 0) else { return };
        let (now, mut paid_until) = (Instant::now(), self.paid_until.lock());
        let start = paid_until.map_or(now, |paid| paid.max(now.checked_sub(BURST).unwrap_or(now)));
        *paid_until = Some(start + Duration::from_secs_f64(bytes as f64 / rate as f64));
    }

    /// When the cap will be overdrawn by no more than `overdraft`, unless that is now.
    fn free_at(&self, overdraft: Duration) -> Option<Instant> {
        self.paid_until.lock().and_then(|paid| paid.checked_sub(overdraft)).filter(|&time| time > Instant::now())
    }
}

pub struct MeteredMuxer {
    pub inner: StreamMuxerBox,
    pub meter: Arc<Meter>,
    pub volunteer: Option<Arc<Cap>>,
}

impl MeteredMuxer {
    fn stream(&self, inner: SubstreamBox, is_inbound: bool) -> MeteredStream {
        MeteredStream {
            inner,
            meter: self.meter.clone(),
            volunteer: self.volunteer.clone(),
            unexamined: NEGOTIATION_BYTES,
            is_inbound,
            relayed: false,
            is_bulk: false,
            has_read_much: false,
            rests: [None, None],
        }
    }
}

impl StreamMuxer for MeteredMuxer {
    type Substream = MeteredStream;
    type Error = io::Error;

    fn poll_inbound(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<MeteredStream>> {
        self.inner.poll_inbound_unpin(cx).map_ok(|inner| self.stream(inner, true))
    }

    fn poll_outbound(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<MeteredStream>> {
        self.inner.poll_outbound_unpin(cx).map_ok(|inner| self.stream(inner, false))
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
    is_inbound: bool,
    /// This node accepted the stream as a relay. Both directions of a circuit pass through that one stream.
    relayed: bool,
    /// It carries a piece of a blob.
    is_bulk: bool,
    /// The size of a read is known only afterwards, so a stream's reads count as small until one was not.
    has_read_much: bool,
    /// For reading and for writing.
    rests: [Option<Pin<Box<Sleep>>>; 2],
}

const READ: usize = 0;
const WRITE: usize = 1;

impl MeteredStream {
    fn caps(&self) -> impl Iterator<Item = &Cap> {
        let caps = [Some(&self.meter.all), self.relayed.then_some(&self.meter.relayed), self.volunteer.as_deref()];
        caps.into_iter().flatten().filter(|cap| cap.is_set())
    }

    /// Waits until the caps have room for this kind of stream, and says how many of `wanted` bytes may pass.
    fn poll_allowance(&mut self, direction: usize, wanted: usize, is_small: bool, cx: &mut Context<'_>) -> Poll<usize> {
        let overdraft = match self.is_bulk || self.relayed {
            _ if is_small => SMALL_OVERDRAFT,
            true => Duration::ZERO,
            false => OVERDRAFT,
        };
        loop {
            if let Some(rest) = &mut self.rests[direction] {
                ready!(rest.poll_unpin(cx));
            }
            let free_at = self.caps().filter_map(|cap| cap.free_at(overdraft)).max();
            let jitter = || Duration::from_micros(fastrand::u64(..JITTER_MICROS));
            self.rests[direction] = free_at.map(|time| Box::pin(sleep_until(time + jitter())));
            if free_at.is_none() {
                return Poll::Ready(if self.caps().next().is_some() { wanted.min(SLICE) } else { wanted });
            }
        }
    }

    fn charge(&mut self, direction: usize, bytes: usize) {
        [&self.meter.received, &self.meter.sent][direction].fetch_add(bytes as u64, Relaxed);
        self.caps().for_each(|cap| cap.charge(bytes));
    }
}

impl AsyncRead for MeteredStream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        // Of bulk data, only the request is small.
        let is_small = !self.has_read_much && (self.is_inbound || !self.is_bulk);
        let allowed = ready!(self.poll_allowance(READ, buffer.len(), is_small, cx));
        let read = ready!(Pin::new(&mut self.inner).poll_read(cx, &mut buffer[..allowed]))?;
        self.has_read_much |= read > SMALL;
        self.charge(READ, read);
        Poll::Ready(Ok(read))
    }
}

impl AsyncWrite for MeteredStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let allowed = ready!(self.poll_allowance(WRITE, bytes.len(), bytes.len() <= SMALL, cx));
        let written = ready!(Pin::new(&mut self.inner).poll_write(cx, &bytes[..allowed]))?;
        // libp2p does not say which protocol a stream has, so streams are known by the name that this node writes.
        let start = &bytes[..written.min(self.unexamined)];
        let names = |protocol: StreamProtocol| {
            let name: &str = protocol.as_ref();
            start.windows(name.len()).any(|text| text == name.as_bytes())
        };
        self.relayed |= self.is_inbound && names(HOP_PROTOCOL_NAME);
        self.is_bulk |= names(Lane::Blobs.protocol());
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
