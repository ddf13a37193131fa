//! The search for the object at a byte of a TLAB, in a heap that the test lays out.

use bytemuck::Zeroable;
use observer_ebpf::spot_check::{Format, MAX_STEPS, NOT_FOUND, SpotCheck, next_check_ns};
use observer_ebpf::walk::{Layout, Memory};

/// The classes lie at the start of memory: `Object`, a class of 40 bytes, and `long[]`.
const CLASSES: [u64; 3] = [64, 128, 192];
const LAYOUT_HELPERS: [u32; 3] = [16, 40, 0xc010_0b03];
const TLAB: u64 = 4096;

struct Heap(Vec<u64>);

impl Memory for Heap {
    fn read(&self, into: &mut [u8], address: u64) -> bool {
        let bytes: &[u8] = bytemuck::cast_slice(&self.0);
        let found = bytes.get(address as usize..).and_then(|rest| rest.get(..into.len()));
        found.map(|found| into.copy_from_slice(found)).is_some()
    }

    fn fingerprint(&self, _: &Layout, _: u64, _: u64) -> u32 {
        0
    }
}

impl Heap {
    fn new() -> Self {
        let mut words = vec![0; TLAB as usize / 8];
        for (class, layout) in CLASSES.into_iter().zip(LAYOUT_HELPERS) {
            words[class as usize / 8 + 1..][..2].copy_from_slice(&[layout.into(), CLASSES[0]]);
        }
        Self(words)
    }

    /// Gives the object's class, address and size.
    fn allocate(&mut self, mark: u64, class: u64, fields: &[u64]) -> (u64, u64, u64) {
        let address = 8 * self.0.len() as u64;
        self.0.extend([mark, class | (fields.len() as u64) << 32].iter().chain(fields));
        (class, address, 8 * self.0.len() as u64 - address)
    }

    fn find(&self, spot: u64) -> (u64, u64) {
        let check = self.check(spot);
        (check.class, check.size)
    }

    fn check(&self, spot: u64) -> SpotCheck {
        let mut check = SpotCheck::zeroed();
        check.class = CLASSES[0];
        check.format = Format {
            class_offset: 8,
            class_high_bits: 32,
            array_length: 12,
            layout_helper: 8,
            primary_supers: 16,
            ..Format::zeroed()
        };
        check.begin(self, TLAB, spot, false);
        _ = (0..MAX_STEPS).all(|_| check.step(self));
        check
    }
}

#[test]
fn each_byte_leads_to_its_own_object_past_fields_that_look_like_headers() {
    let (mut heap, mut random) = (Heap::new(), fastrand::Rng::with_seed(1));
    let objects = Vec::from_iter((0..300).map(|_| {
        let hashed = random.u64(..1 << 31) << 8 | 1;
        let length = [0, 3, random.usize(..200)];
        let kind = random.usize(..3);
        let fields = Vec::from_iter((0..length[kind]).map(|_| u64::from(random.u8(..16) == 0)));
        heap.allocate(hashed, CLASSES[kind], &fields)
    }));
    heap.0.extend([0; 32]);
    for (class, address, size) in objects {
        for spot in [address, address + random.u64(..size), address + size - 1] {
            assert_eq!(heap.find(spot), (class, size), "{spot} in {address}");
        }
    }
}

#[test]
fn large_and_locked_objects_are_found_and_so_are_those_full_of_false_headers() {
    let mut heap = Heap::new();
    let objects = [
        heap.allocate(1, CLASSES[2], &vec![0; 1 << 20]),
        heap.allocate(1, CLASSES[1], &[0; 3]),
        heap.allocate(0x7000, CLASSES[1], &[0; 3]),
        heap.allocate(1, CLASSES[2], &vec![1; 1 << 17]),
    ];
    heap.0.extend([0; 32]);
    for (class, address, size) in objects {
        assert_eq!([heap.find(address + 20), heap.find(address + size - 1)], [(class, size); 2]);
    }
}

#[test]
fn an_object_has_the_tags_of_the_two_before_it_as_far_as_the_tlab_goes() {
    let mut heap = Heap::new();
    let objects = [1, 9, 1, 500, 20, 9, 1].map(|length| heap.allocate(1, CLASSES[2], &vec![0; length]));
    heap.0.extend([0; 32]);
    let tags = objects.map(|(_, address, size)| heap.check(address + size / 2).tags);
    assert!((1..256).contains(&tags[0]), "{tags:x?}");
    assert!(tags.windows(2).all(|pair| pair[1] >> 8 == pair[0] & 0xffff), "{tags:x?}");
    assert!(tags[0] == tags[2] & 0xff && tags[0] != tags[1] & 0xff, "{tags:x?}");
}

#[test]
fn a_context_ends_at_a_large_object_and_only_long_searches_are_paid_for() {
    let mut heap = Heap::new();
    let objects = [1, 5000, 1].map(|length| heap.allocate(1, CLASSES[2], &vec![0; length]));
    heap.0.extend([0; 32]);
    let check = heap.check(objects[2].1);
    assert_eq!((check.tags >> 8, check.first_steps), (255, 1));
    let now_ns = 100_000_000_000;
    assert_eq!(next_check_ns(now_ns, now_ns, 100), now_ns);
    assert!(
        next_check_ns(0, now_ns, MAX_STEPS.into()) < now_ns
            && next_check_ns(now_ns, now_ns, MAX_STEPS.into()) > now_ns + 500_000_000
    );
}

#[test]
fn only_a_byte_that_is_out_of_reach_from_both_sides_is_not_found() {
    let mut heap = Heap::new();
    (0..1000).for_each(|_| _ = heap.allocate(1, CLASSES[0], &[]));
    let (class, address, size) = heap.allocate(1, CLASSES[2], &vec![0; 3 << 20]);
    heap.0.extend([0; 32]);
    assert_eq!(heap.find(address + 16_000_000), (class, size));
    assert_eq!(heap.find(address + size - 1).1, NOT_FOUND);
}
