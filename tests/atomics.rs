//! The atomics that threads share, under every interleaving that loom can find.

use std::num::NonZeroU32;

use loom::sync::Arc;
use loom::sync::atomic::{self, AtomicU32, Ordering};
use loom::thread;

#[path = "../src/link/doorbell.rs"]
mod doorbell;
#[path = "../src/admission/slots.rs"]
mod slots;

use doorbell::Doorbell;
use slots::{Claimant, Released, Slots};

fn slots(limit: u32) -> Arc<Slots> {
    Arc::new(Slots::new(NonZeroU32::new(limit).unwrap()))
}

fn beside<S: 'static, T: 'static>(shared: &Arc<S>, work: fn(&S) -> T) -> thread::JoinHandle<T> {
    let shared = shared.clone();
    thread::spawn(move || work(&shared))
}

#[test]
fn racing_claims_fill_the_limit_exactly() {
    loom::model(|| {
        let slots = slots(2);
        let others = [(); 2].map(|()| beside(&slots, |slots| slots.claim(Claimant::Newcomer)));
        let mine = slots.claim(Claimant::Newcomer);
        let won = others.map(|other| other.join().unwrap());
        assert_eq!(won.into_iter().chain([mine]).filter(|&won| won).count(), 2);
    });
}

#[test]
fn a_release_that_races_with_an_announcement_is_seen_or_reported() {
    loom::model(|| {
        let slots = slots(1);
        assert!(slots.claim(Claimant::Newcomer));
        let holder = beside(&slots, Slots::release);
        slots.announce_waiters();
        let is_admitted =
            slots.load_if_open(Claimant::Waiter).is_some() && slots.claim(Claimant::Waiter);
        assert!(holder.join().unwrap() == Released::ToWaiters || is_admitted);
    });
}

#[test]
fn no_newcomer_takes_a_slot_that_was_freed_for_the_queue() {
    loom::model(|| {
        let slots = slots(1);
        assert!(slots.claim(Claimant::Newcomer));
        slots.announce_waiters();
        let newcomer = beside(&slots, |slots| slots.claim(Claimant::Newcomer));
        assert_eq!(slots.release(), Released::ToWaiters);
        assert!(!newcomer.join().unwrap() && slots.claim(Claimant::Waiter));
        slots.clear_waiters();
        assert_eq!(slots.release(), Released::Quietly);
        assert_eq!(slots.in_flight(), 0);
    });
}

#[test]
fn a_closed_instance_admits_nobody_and_keeps_its_count() {
    loom::model(|| {
        let slots = slots(1);
        let grant = beside(&slots, Slots::occupy);
        slots.close();
        slots.set_limit(NonZeroU32::new(5).unwrap());
        assert!(!slots.claim(Claimant::Waiter));
        grant.join().unwrap();
        assert_eq!((slots.load_if_open(Claimant::Newcomer), slots.in_flight()), (None, 1));
    });
}

#[test]
fn a_message_is_read_or_its_sender_wakes_the_reader() {
    loom::model(|| {
        let mailbox = Arc::new((Doorbell::default(), AtomicU32::new(0)));
        assert!(mailbox.0.press());
        let sender = beside(&mailbox, |(bell, messages)| {
            messages.fetch_add(1, Ordering::Relaxed);
            bell.press()
        });
        mailbox.0.answer();
        let is_read = mailbox.1.load(Ordering::Relaxed) == 1;
        assert!(sender.join().unwrap() || is_read);
    });
}
