//! The messages between two gateways, and the Unix socket that carries them.
//!
//! A frame is two lengths (4 bytes each, big end first), a [`Message`] as JSON, and raw bytes. A
//! descriptor travels with the frame's first byte.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::thread;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::control::off_thread;
use crate::control::outbox::Outstanding;
use crate::link::{Deadline, Peer};
use crate::model::{LeaseId, Tick};

/// Two gateways must agree on it. Raise it when a message changes its meaning.
pub const PROTOCOL: u32 = 1;
/// Above the largest request that a worker can hold, which is a signed one.
const MAX_PART_BYTES: usize = 256 << 20;
const DEADLINE_BYTES: usize = 17;
const DEADLINES_PER_FRAME: usize = 65_536;

#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// With the socket.
    Listener(String),
    /// With the state folder's lock, if there is one.
    Begin {
        protocol: u32,
        state: Option<PathBuf>,
        /// The limit on open files that the first gateway began with, which instances get.
        file_limit: Option<u64>,
    },
    Validated,
    Closed,
    Ready,
    /// In the raw bytes.
    Deadlines,
    Go(Vec<Outstanding>),
    /// With the socket, and what has been read from it.
    Connection(Peer),
    /// All that the predecessor still holds.
    Loans(Vec<Outstanding>),
}

#[derive(Debug)]
pub struct Frame {
    pub message: Message,
    pub descriptor: Option<OwnedFd>,
    pub bytes: Vec<u8>,
}

impl From<Message> for Frame {
    fn from(message: Message) -> Self {
        Self { message, descriptor: None, bytes: Vec::new() }
    }
}

impl Frame {
    pub fn of_deadlines(deadlines: &[Deadline]) -> impl Iterator<Item = Self> {
        deadlines.chunks(DEADLINES_PER_FRAME).map(|deadlines| {
            let mut frame = Self::from(Message::Deadlines);
            for deadline in deadlines {
                frame.bytes.extend(deadline.id.0.to_be_bytes());
                frame.bytes.extend(deadline.at.as_micros().to_be_bytes());
                frame.bytes.push(deadline.is_held.into());
            }
            frame
        })
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Deadline> {
        self.bytes.chunks_exact(DEADLINE_BYTES).filter_map(|bytes| {
            let (&[id, at], &[is_held]) = bytes.as_chunks() else {
                return None;
            };
            let (id, at) = (u64::from_be_bytes(id), u64::from_be_bytes(at));
            Some(Deadline { id: LeaseId(id), at: Tick::from_micros(at), is_held: is_held != 0 })
        })
    }

    fn write(&self, mut socket: &UnixStream) -> io::Result<()> {
        let json = serde_json::to_vec(&self.message)?;
        let lengths = [json.len(), self.bytes.len()].map(|length| (length as u32).to_be_bytes());
        let frame = [lengths.as_flattened(), &json, &self.bytes].concat();
        let descriptors: Vec<_> = self.descriptor.iter().map(AsFd::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        ancillary.push(SendAncillaryMessage::ScmRights(&descriptors));
        let sent = rustix::io::retry_on_intr(|| {
            sendmsg(socket, &[IoSlice::new(&frame)], &mut ancillary, SendFlags::NOSIGNAL)
        })?;
        socket.write_all(&frame[sent..])
    }

    /// Blocks.
    pub fn read(mut socket: &UnixStream) -> io::Result<Self> {
        let mut lengths = [[0; 4]; 2];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let first = rustix::io::retry_on_intr(|| {
            let buffers = &mut [IoSliceMut::new(lengths.as_flattened_mut())];
            recvmsg(socket, buffers, &mut ancillary, RecvFlags::CMSG_CLOEXEC)
        })?;
        let descriptor = ancillary.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        socket.read_exact(&mut lengths.as_flattened_mut()[first.bytes..])?;
        let mut read_part = |length| match u32::from_be_bytes(length) as usize {
            length @ ..=MAX_PART_BYTES => {
                let mut part = vec![0; length];
                socket.read_exact(&mut part).map(|()| part)
            }
            _ => Err(io::Error::from(io::ErrorKind::InvalidData)),
        };
        let message = serde_json::from_slice(&read_part(lengths[0])?)?;
        Ok(Self { message, descriptor, bytes: read_part(lengths[1])? })
    }
}

/// One end, with a thread for each direction so that control never blocks.
pub struct Channel {
    outgoing: std::sync::mpsc::Sender<Frame>,
    incoming: mpsc::Receiver<Frame>,
    writer: thread::JoinHandle<()>,
}

impl Channel {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        let ((outgoing, to_write), (read, incoming)) =
            (std::sync::mpsc::channel::<Frame>(), mpsc::channel(64));
        let (reading, thread) =
            (socket.try_clone()?, || thread::Builder::new().name("handover".into()));
        let writer = thread().spawn(move || {
            // A failure means that the other process has gone, which the reader notices too.
            let _ = to_write.iter().try_for_each(|frame| frame.write(&socket));
            let _ = socket.shutdown(Shutdown::Both);
        })?;
        thread().spawn(move || {
            while Frame::read(&reading).is_ok_and(|frame| read.blocking_send(frame).is_ok()) {}
        })?;
        Ok(Self { outgoing, incoming, writer })
    }

    pub fn send(&self, frame: impl Into<Frame>) {
        let _ = self.outgoing.send(frame.into());
    }

    /// `None` once the other process has gone. Safe to cancel.
    pub async fn receive(&mut self) -> Option<Frame> {
        self.incoming.recv().await
    }

    /// Returns when all that was sent has left this process.
    pub async fn close(self) {
        let Self { outgoing, writer, .. } = self;
        drop(outgoing);
        let _ = off_thread(|| writer.join()).await;
    }
}
