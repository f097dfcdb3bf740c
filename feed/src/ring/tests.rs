//! Both ends of a ring together.

use super::*;
use crate::call::{Call, Name};
use crate::record::{Place, Record};

fn pair() -> (Producer, Consumer) {
    let (consumer, file) = Consumer::create().unwrap();
    (Producer::open(&file).unwrap(), consumer)
}

fn push(producer: &mut Producer, id: u64, len: usize) -> bool {
    let record = postcard::to_stdvec(&Record::Forget { id }).unwrap();
    let room = producer.has_room(entry_size(record.len(), len));
    if room {
        producer.push_record(&record, id, Payload::Inline(len), |payload| payload.fill(id as u8));
    }
    room
}

#[test]
fn entries_arrive_whole_and_in_order_around_the_ring() {
    let (mut producer, mut consumer) = pair();
    let len = |id| fastrand::Rng::with_seed(id).usize(0..LARGEST - ALIGN) >> (id % 8);
    let (mut sent, mut received) = (0, 0);
    while received < 500 {
        while push(&mut producer, sent, len(sent)) {
            sent += 1;
        }
        let check = |entry: Entry| {
            let Entry::Record(record, Payload::Inline(payload)) = entry else { panic!("{entry:?}") };
            assert_eq!(record, Record::Forget { id: received });
            assert!(payload.len() == len(received) && payload.iter().all(|&byte| byte == received as u8));
        };
        consumer.pop(check).unwrap();
        received += 1;
    }
}

#[test]
fn calls_and_names_arrive_whole_among_records_for_many_laps() {
    let ((mut producer, mut consumer), mut rng) = (pair(), fastrand::Rng::with_seed(3));
    let (mut expected, mut clear_until) = (std::collections::VecDeque::new(), 0);
    while producer.position() < 5 * CAPACITY as u64 {
        let (id, shared) = (rng.u64(..), rng.bool());
        let (call, file) = (Call { object: id, ..Call::default() }, "/é".repeat(rng.usize(..9)));
        let path = vec![rng.u8(..); rng.usize(..200_000) >> rng.u32(..40)];
        let chunk: crate::Dims = (0..rng.usize(..=32)).map(|_| rng.u64(..)).collect();
        let (entry, read) = match rng.u8(..3) {
            0 => (Plain::Call(&call), Err(call)),
            1 => (Plain::Forget(id), Ok(Record::Forget { id })),
            _ => {
                let place = Place { file: file.as_str().into(), path: crate::text(&path).into() };
                let known = Some(chunk.clone()).filter(|chunk| !chunk.is_empty());
                let name = Name { id, file: &file, path: &path, chunk: &chunk, shared };
                (Plain::Name(name), Ok(Record::Object { id, place, chunk: known, shared }))
            }
        };
        if producer.position() + entry.size() as u64 > clear_until {
            while !producer.has_room(entry.size()) {
                let read = |entry: Entry| match entry {
                    Entry::Call(call) => Err(call),
                    Entry::Record(record, _) => Ok(record),
                };
                assert!(consumer.pop(read).ok() == expected.pop_front());
                consumer.make_pages();
            }
            clear_until = producer.clear_for(entry.size());
            assert!(producer.position() + entry.size() as u64 <= clear_until);
        }
        producer.push_plain(entry);
        expected.push_back(read);
        if rng.u8(..20) == 0 && push(&mut producer, id, rng.usize(..9000)) {
            expected.push_back(Ok(Record::Forget { id }));
        }
    }
    assert!(consumer.position() >= 4 * CAPACITY as u64);
}

#[test]
fn the_hub_sees_the_writer_go() {
    let (producer, consumer) = pair();
    assert!(!consumer.is_abandoned());
    drop(producer);
    assert!(consumer.is_abandoned());
}

#[test]
fn fuzz_scribbles_are_refused_without_a_panic() {
    let mut refused = 0;
    for seed in 0..crate::fuzz_rounds() / 10 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut producer, mut consumer) = pair();
        for id in 0..10 {
            assert!(push(&mut producer, id, 8));
            producer.push_plain(Plain::Name(Name { id, file: "/f", path: b"/d", chunk: &[4], shared: false }));
        }
        for _ in 0..10 {
            let at = if rng.u8(..20) == 0 { rng.usize(0..8) } else { START + rng.usize(0..900) };
            // SAFETY: inside the mapping.
            unsafe { producer.ring.0.at(at..at + 1).write(rng.u8(..)) };
        }
        refused += usize::from((0..20).any(|_| consumer.pop(|_| ()).is_err()));
    }
    assert!(refused as u64 > crate::fuzz_rounds() / 15, "{refused}");
}
