//! Pods on a simulated VLAN, with a simulated clock.

use std::time::Duration;

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::{
    HOLD,
    advert::{Fitness, Ignored, Key, ProcessId, Role},
    machine::{Election, Observation},
};

pub const TICK: Duration = Duration::from_millis(10);

pub struct Pod {
    pub election: Election,
    born: Duration,
    /// Frames, and when each arrives. They queue up while the pod is frozen.
    inbox: Vec<(Duration, Vec<u8>)>,
    pub role: Role,
    serves_until: Duration,
    pub able: bool,
    pub fitness: Fitness,
    pub frozen: bool,
    pub deaf: bool,
    pub mute: bool,
    frames: u64,
    /// How often it became the holder, and when it last sent gratuitous ARP.
    pub takeovers: u32,
    pub announced: Option<Duration>,
}

pub struct Vlan {
    pub now: Duration,
    pub pods: Vec<Pod>,
    pub rng: StdRng,
    /// The share of frames that are lost or doubled, and the most ticks that one takes.
    pub loss: f64,
    pub delay: u32,
    /// Whether the VMs send a frame on each tick.
    pub busy: bool,
    /// Where the VMs' ARP caches point.
    pub arp: Option<usize>,
    /// Every advert that was ever on the VLAN, as a tenant could record them.
    pub tape: Vec<Vec<u8>>,
    pub ignored: Vec<Ignored>,
}

impl Vlan {
    pub fn new(seed: u64, pods: usize) -> Self {
        let rng = StdRng::seed_from_u64(seed);
        let (now, tape, ignored) = Default::default();
        let mut vlan = Self { now, pods: vec![], rng, loss: 0.0, delay: 1, busy: false, arp: None, tape, ignored };
        vlan.pods = (0..pods).map(|_| vlan.process()).collect();
        vlan
    }

    /// Two pods that have elected a holder: the VLAN, the holder and the standby.
    pub fn settled(seed: u64) -> (Self, usize, usize) {
        let mut vlan = Self::new(seed, 2);
        let ticks = vlan.rng.random_range(600..700);
        vlan.run(TICK * ticks);
        let [holder] = vlan.holders()[..] else { panic!("seed {seed}: no single holder") };
        (vlan, holder, 1 - holder)
    }

    fn process(&mut self) -> Pod {
        let id = ProcessId(self.now.as_micros() << 64 | u128::from(self.rng.random::<u64>()));
        Pod {
            election: Election::new(Key::new(&[7; 32]).unwrap(), id),
            born: self.now,
            inbox: Vec::new(),
            role: Role::Out,
            serves_until: Duration::ZERO,
            able: true,
            fitness: Fitness::Healthy,
            frozen: false,
            deaf: false,
            mute: false,
            frames: 0,
            takeovers: 0,
            announced: None,
        }
    }

    /// Kills a pod's process, and starts one that remembers nothing.
    pub fn restart(&mut self, pod: usize) {
        self.pods[pod] = self.process();
    }

    pub fn cut(&mut self, pod: usize, cut: bool) {
        (self.pods[pod].deaf, self.pods[pod].mute) = (cut, cut);
    }

    pub fn inject(&mut self, frame: &[u8]) {
        self.pods.iter_mut().for_each(|pod| pod.inbox.push((self.now, frame.to_vec())));
    }

    /// The pods that would answer a DHCP request now, were they to wake.
    pub fn holders(&self) -> Vec<usize> {
        let holds = |pod: &Pod| pod.role == Role::Active && self.now < pod.serves_until;
        (0..self.pods.len()).filter(|index| holds(&self.pods[*index])).collect()
    }

    pub fn tick(&mut self) {
        self.now += TICK;
        (0..self.pods.len()).for_each(|index| self.step(index));
    }

    pub fn run(&mut self, time: Duration) {
        self.run_with(time, |_| {});
    }

    /// Calls `each` after every tick.
    pub fn run_with(&mut self, time: Duration, mut each: impl FnMut(&mut Self)) {
        let end = self.now + time;
        while self.now < end {
            self.tick();
            each(self);
        }
    }

    /// How long it takes until `pod` is a holder.
    pub fn time_until_holder(&mut self, pod: usize) -> Duration {
        let start = self.now;
        while !self.holders().contains(&pod) {
            assert!(self.now - start < Duration::from_secs(30), "pod {pod} never takes over");
            self.tick();
        }
        self.now - start
    }

    fn step(&mut self, index: usize) {
        let pod = &mut self.pods[index];
        pod.frames += u64::from(self.busy && !pod.deaf);
        if pod.frozen {
            return;
        }
        let now = self.now - pod.born;
        for (_, frame) in pod.inbox.extract_if(.., |(arrival, _)| *arrival <= self.now) {
            self.ignored.extend(pod.election.receive(&frame, now).err());
        }
        let decision =
            pod.election.decide(Observation { now, able: pod.able, fitness: pod.fitness, frames: pod.frames });
        pod.takeovers += u32::from(decision.role == Role::Active && pod.role != Role::Active);
        (pod.role, pod.serves_until) = (decision.role, self.now + HOLD);
        if pod.mute {
            return;
        }
        if decision.announce {
            (pod.announced, self.arp) = (Some(self.now), Some(index));
        }
        let Some(advert) = decision.advert else { return };
        for (_, other) in self.pods.iter_mut().enumerate().filter(|(at, other)| *at != index && !other.deaf) {
            let copies = usize::from(!self.rng.random_bool(self.loss)) << usize::from(self.rng.random_bool(self.loss));
            for _ in 0..copies {
                other.inbox.push((self.now + TICK * self.rng.random_range(0..self.delay), advert.clone()));
            }
        }
        self.tape.push(advert);
    }
}
