use rand::prelude::*;

use super::*;

struct World(Lines);

fn long(tenant: &str) -> Demand {
    Demand {
        tenant: tenant.into(),
        tenant_queries_max: usize::MAX,
        group: tenant.into(),
        weight: 1,
        is_short: false,
        can_be_held: true,
        is_inquiry: false,
    }
}

fn short(tenant: &str) -> Demand {
    Demand { is_short: true, ..long(tenant) }
}

impl World {
    fn new(places: usize, waiting_max: usize) -> Self {
        Self(Lines::new(LineLimits { places, waiting_max, short_bytes_max: 0 }, Instant::now()))
    }

    fn arrive(&mut self, id: u64, demand: Demand) -> bool {
        self.0.arrive(id, demand, self.0.now + Duration::from_micros(1))
    }

    fn leave(&mut self, id: u64) {
        self.0.leave(id, self.0.now);
    }

    fn pass(&mut self, millis: u64) {
        (0..millis / 10).for_each(|_| self.0.tick(self.0.now + Duration::from_millis(10)));
    }

    fn placed(&self) -> Vec<u64> {
        let placed = self.0.entries.iter().filter(|(_, entry)| matches!(entry.standing, Standing::Placed(..)));
        placed.map(|(&id, _)| id).collect()
    }
}

#[test]
fn a_tenant_that_fills_its_line_leaves_room_for_others_and_for_inquiries() {
    let mut world = World::new(1, 1);
    assert_eq!([1, 2, 3].map(|id| world.arrive(id, long("a"))), [true, true, false]);
    assert!(world.arrive(4, short("a")) && !world.arrive(5, short("a")) && world.arrive(6, long("b")));
    assert!(world.arrive(7, Demand { is_inquiry: true, ..short("a") }));
    assert_eq!(world.placed(), [1, 4]);
}

#[test]
fn a_query_that_only_looked_short_gives_way_and_goes_on_afterwards() {
    let mut world = World::new(1, 9);
    assert!(world.arrive(1, short("a")) && world.arrive(2, short("a")));
    world.pass(400);
    assert_eq!(world.placed(), [1]);
    world.pass(1000);
    assert_eq!(world.placed(), [1, 2]);
    world.arrive(3, short("a"));
    assert_eq!(world.placed(), [1, 3]);
    world.leave(3);
    assert_eq!(world.placed(), [1, 2]);
}

#[test]
fn a_new_tenant_gets_a_short_place_at_once_however_many_of_anothers_wait() {
    let mut world = World::new(2, 9);
    assert!((1..=5).all(|id| world.arrive(id, short("a"))));
    world.pass(100);
    world.arrive(6, short("b"));
    assert_eq!(world.placed(), [1, 6]);
}

#[test]
fn a_query_that_cannot_be_held_keeps_its_place() {
    let mut world = World::new(1, 9);
    assert!(world.arrive(1, Demand { can_be_held: false, ..short("a") }) && world.arrive(2, short("b")));
    world.pass(5000);
    assert_eq!(world.placed(), [1]);
}

#[test]
fn endless_queries_share_a_place_by_their_tenants_weights() {
    let mut world = World::new(1, 9);
    (1..=5).for_each(|id| assert!(world.arrive(id, long("a"))));
    world.pass(60_000);
    world.arrive(6, Demand { weight: 3, ..long("b") });
    world.pass(40_000);
    let seconds = [1, 2, 6].map(|id| world.0.entries[&id].ran.as_secs_f64());
    assert!((seconds[0] - 70.0).abs() < 2.0 && seconds[1] == 0.0 && (seconds[2] - 30.0).abs() < 2.0, "{seconds:?}");
}

#[test]
fn a_paused_query_frees_its_place_and_is_first_in_line_afterwards() {
    let mut world = World::new(1, 9);
    (1..=3).for_each(|id| assert!(world.arrive(id, Demand { tenant_queries_max: 1, ..long("a") })));
    assert!(world.0.pause(1, world.0.now));
    assert_eq!(world.placed(), [2]);
    world.0.resume(1, world.0.now);
    world.leave(2);
    assert_eq!(world.placed(), [1]);
}

#[test]
fn random_traffic_keeps_the_limits_and_ends() {
    for seed in 0..50 {
        let (mut rng, mut world, mut lengths) = (StdRng::seed_from_u64(seed), World::new(2, 6), BTreeMap::new());
        for id in 0..4000 {
            if id < 200 {
                let tenant = ["a", "b", "c"][rng.random_range(0..3)];
                let demand = Demand { is_short: rng.random(), can_be_held: rng.random_bool(0.9), ..long(tenant) };
                if world.arrive(id, Demand { tenant_queries_max: if tenant == "a" { 1 } else { 9 }, ..demand }) {
                    lengths.insert(id, Duration::from_millis(rng.random_range(0..2000)));
                }
            }
            world.pass(20);
            let done = Vec::from_iter(world.placed().into_iter().filter(|id| world.0.entries[id].ran >= lengths[id]));
            done.into_iter().for_each(|id| world.leave(id));
            for line in [Line::Short, Line::Long] {
                let placed = world.0.entries.values().filter(|entry| entry.placed_since(line).is_some()).count();
                assert!(placed == 2 || (placed < 2 && world.0.next_for(line).is_none()), "seed {seed}");
            }
            assert!(world.0.count_of("a", |entry| matches!(entry.standing, Standing::Placed(..))) <= 1, "seed {seed}");
        }
        assert!(world.0.entries.is_empty(), "seed {seed}");
    }
}
