//! The letters between this connection and one other node: each arrives once, and in order.
//!
//! A small letter first goes as a copy inside a notification, which spares both sides the table. That
//! stays a hint. The copy is used only if it is the very next letter, and what the other node has not
//! confirmed by the next beat is put in the table after all. Every role can listen and notify, so
//! copies are sealed with a key that travels in the table alone.
//!
//! A large letter goes in pieces, so that a slow link holds up no statement and no beat for long.

use std::collections::VecDeque;

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

/// Sealed and encoded, this many bytes stay below the 8,000 of a notification.
const LARGEST: usize = 5_900;
const PIECE: usize = 64 << 10;
/// Flags of a piece.
const FIRST: u8 = 1;
const LAST: u8 = 2;
/// How many copies may go unconfirmed.
const WINDOW: usize = 64;
/// A broken connection's last letter can come after the next one's first, so several routes are kept.
const ROUTES: usize = 4;

/// A piece's place: the route of its sender's connection, and its number there.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Stamp {
    pub route: i64,
    pub n: i64,
}

impl Stamp {
    fn append_to(self, bytes: &mut Vec<u8>) {
        bytes.extend([self.route, self.n].map(i64::to_be_bytes).as_flattened());
    }

    fn pop_from(bytes: &mut Vec<u8>) -> Option<Self> {
        let (rest, n) = bytes.split_last_chunk()?;
        let (rest, route) = rest.split_last_chunk()?;
        let (len, stamp) = (rest.len(), Self { route: i64::from_be_bytes(*route), n: i64::from_be_bytes(*n) });
        bytes.truncate(len);
        Some(stamp)
    }

    /// A key seals each number once.
    fn nonce(self) -> Nonce {
        let mut nonce = [0; 12];
        nonce[4..].copy_from_slice(&self.n.to_be_bytes());
        Nonce::assume_unique_for_key(nonce)
    }
}

/// A piece as the table holds it.
pub struct Row {
    pub stamp: Stamp,
    pub key: [u8; 32],
    /// The piece, its flags, and the stamp of the last that its sender has had from its recipient.
    pub body: Vec<u8>,
}

pub enum Outgoing {
    Sealed(Vec<u8>),
    Rows(Vec<Row>),
}

/// What a copy comes to.
#[derive(Debug, PartialEq)]
pub enum Opened {
    Letter(Vec<u8>),
    /// It ends no letter, or has been read from the table already.
    Nothing,
    Unusable,
}

struct Route {
    last: Stamp,
    key: [u8; 32],
    cipher: LessSafeKey,
    /// The pieces of a letter that has not all come yet.
    begun: Option<Vec<u8>>,
}

impl Route {
    fn new(last: Stamp, key: [u8; 32]) -> Self {
        let cipher = UnboundKey::new(&AES_256_GCM, &key).expect("the key has the cipher's length");
        Self { last, key, cipher: LessSafeKey::new(cipher), begun: None }
    }
}

pub struct Correspondent {
    out: Route,
    /// Pieces that have yet to go, each with its flags.
    backlog: VecDeque<Vec<u8>>,
    /// Those of which only a copy has gone.
    unconfirmed: VecDeque<Row>,
    /// Whether it has shown since the last beat that it can open copies.
    has_key: bool,
    /// The latest to be read from the table is first.
    ins: VecDeque<Route>,
}

impl Default for Correspondent {
    fn default() -> Self {
        let out = Route::new(Stamp { route: rand::random_range(1..i64::MAX), n: 0 }, rand::random());
        Self { out, backlog: VecDeque::new(), unconfirmed: VecDeque::new(), has_key: false, ins: VecDeque::new() }
    }
}

impl Correspondent {
    pub fn push(&mut self, letter: &[u8]) {
        let last = letter.len().saturating_sub(1) / PIECE;
        for (i, piece) in letter.chunks(PIECE).enumerate() {
            let flags = if i == 0 { FIRST } else { 0 } | if i == last { LAST } else { 0 };
            self.backlog.push_back([piece, &[flags]].concat());
        }
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Sends the next piece.
    pub fn pop(&mut self, may_copy: bool) -> Option<Outgoing> {
        let mut body = self.backlog.pop_front()?;
        let is_copied = may_copy && self.has_key && body.len() <= LARGEST && self.unconfirmed.len() < WINDOW;
        self.ins.front().map_or_else(Stamp::default, |route| route.last).append_to(&mut body);
        self.out.last.n += 1;
        let Route { last: stamp, key, ref cipher, .. } = self.out;
        let sealed = is_copied.then(|| body.clone()).and_then(|mut sealed| {
            cipher.seal_in_place_append_tag(stamp.nonce(), Aad::empty(), &mut sealed).ok()?;
            stamp.append_to(&mut sealed);
            Some(sealed)
        });
        self.unconfirmed.push_back(Row { stamp, key, body });
        Some(sealed.map_or_else(|| Outgoing::Rows(self.unconfirmed.drain(..).collect()), Outgoing::Sealed))
    }

    /// What has to go in the table now. The other node may have a new connection, which lacks the key.
    pub fn beat(&mut self) -> Vec<Row> {
        self.has_key = false;
        self.unconfirmed.drain(..).collect()
    }

    pub fn open(&mut self, mut sealed: Vec<u8>) -> Opened {
        let Some(stamp) = Stamp::pop_from(&mut sealed) else { return Opened::Unusable };
        let Some(at) = self.route_of(stamp) else { return Opened::Unusable };
        let Route { last, cipher, .. } = &self.ins[at];
        if stamp.n <= last.n {
            return Opened::Nothing;
        }
        let next = Stamp { n: last.n + 1, ..stamp };
        let Ok(len) = cipher.open_in_place(next.nonce(), Aad::empty(), &mut sealed).map(|body| body.len()) else {
            return Opened::Unusable;
        };
        sealed.truncate(len);
        self.take(at, next, sealed).map_or(Opened::Nothing, Opened::Letter)
    }

    /// Gives the letter that the row ends, unless its copy was used.
    pub fn read(&mut self, Row { stamp, key, body }: Row) -> Option<Vec<u8>> {
        let route = match self.route_of(stamp) {
            Some(at) if stamp.n <= self.ins[at].last.n => return None,
            Some(at) => self.ins.remove(at)?,
            None => Route::new(stamp, key),
        };
        self.ins.push_front(route);
        self.ins.truncate(ROUTES);
        self.take(0, stamp, body)
    }

    fn route_of(&self, stamp: Stamp) -> Option<usize> {
        self.ins.iter().position(|route| route.last.route == stamp.route)
    }

    fn take(&mut self, at: usize, stamp: Stamp, mut body: Vec<u8>) -> Option<Vec<u8>> {
        let confirmed = Stamp::pop_from(&mut body).filter(|stamp| stamp.route == self.out.last.route);
        self.has_key = confirmed.is_some();
        self.unconfirmed.retain(|row| confirmed.is_none_or(|confirmed| confirmed.n < row.stamp.n));
        let (route, flags) = (&mut self.ins[at], body.pop()?);
        // Pieces go missing only with their session, so the rest of that letter is of no use.
        let begun = route.begun.take().filter(|_| stamp.n == route.last.n + 1);
        route.last = stamp;
        if flags & FIRST == 0 {
            let mut begun = begun?;
            begun.append(&mut body);
            body = begun;
        }
        route.begun = Some(body);
        route.begun.take_if(|_| flags & LAST != 0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    impl Correspondent {
        fn send(&mut self, letter: Vec<u8>, may_copy: bool) -> Outgoing {
            self.push(&letter);
            self.pop(may_copy).unwrap()
        }
    }

    fn read_all(to: &mut Correspondent, rows: Vec<Row>) -> Vec<Vec<u8>> {
        rows.into_iter().filter_map(|row| to.read(row)).collect()
    }

    /// Two that have had a letter each.
    fn acquainted() -> [Correspondent; 2] {
        let mut both = <[Correspondent; 2]>::default();
        for from in [0, 1] {
            let Outgoing::Rows(rows) = both[from].send(b"hello".into(), from == 0) else { panic!("it has no key") };
            assert_eq!(read_all(&mut both[1 - from], rows), [b"hello"]);
        }
        both
    }

    fn copy(from: &mut Correspondent, letter: &[u8]) -> Vec<u8> {
        let Outgoing::Sealed(sealed) = from.send(letter.into(), true) else { panic!("no copy was made") };
        sealed
    }

    #[test]
    fn a_steady_exchange_leaves_the_table_alone() {
        let [mut a, mut b] = acquainted();
        for _ in 0..WINDOW * 2 {
            assert_eq!(b.open(copy(&mut a, b"ask")), Opened::Letter(b"ask".into()));
            assert_eq!(a.open(copy(&mut b, b"answer")), Opened::Letter(b"answer".into()));
        }
        assert_eq!((a.beat().len(), read_all(&mut a, b.beat()).len()), (0, 0));
    }

    #[test]
    fn a_copy_can_be_neither_read_nor_forged_nor_replayed() {
        let [mut a, mut b] = acquainted();
        let mut forger = Correspondent { out: Route::new(a.out.last, [0; 32]), has_key: true, ..Default::default() };
        let sealed = copy(&mut a, b"a secret");
        assert!(!sealed.windows(6).any(|part| part == b"secret"));
        for forged in [copy(&mut forger, b"a secret"), sealed[1..].to_vec(), Vec::new()] {
            assert_eq!(b.open(forged), Opened::Unusable);
        }
        assert_eq!([b.open(sealed.clone()), b.open(sealed)], [Opened::Letter(b"a secret".into()), Opened::Nothing]);
    }

    #[test]
    fn what_is_large_or_long_unconfirmed_goes_in_the_table() {
        let [mut a, _] = acquainted();
        assert!(copy(&mut a, &[0; LARGEST - 1]).len().div_ceil(3) * 4 + "4294967295 ".len() < 8000);
        assert!(matches!(a.send(vec![0; LARGEST], true), Outgoing::Rows(rows) if rows.len() == 2));
        (0..WINDOW).for_each(|_| drop(copy(&mut a, b"x")));
        assert!(matches!(a.send(b"x".into(), true), Outgoing::Rows(rows) if rows.len() == WINDOW + 1));
    }

    #[test]
    fn a_large_letter_arrives_whole_or_not_at_all() {
        let letter: Vec<u8> = (0..=250).cycle().take(PIECE * 3).collect();
        for lost in 0..4 {
            let [mut a, mut b] = acquainted();
            [&letter[..], b"next"].iter().for_each(|letter| a.push(letter));
            let rows = std::iter::from_fn(|| a.pop(false)).enumerate().flat_map(|(i, piece)| match piece {
                Outgoing::Rows(rows) if i != lost => rows,
                _ => Vec::new(),
            });
            assert_eq!(read_all(&mut b, rows.collect()), [if lost == 3 { &letter[..] } else { b"next" }]);
        }
    }

    proptest! {
        #[test]
        fn letters_arrive_once_and_in_order_whatever_becomes_of_their_copies(
            steps in prop::collection::vec((0..2_usize, 0..8), 0..200),
        ) {
            let mut both = acquainted();
            let mut tables = <[Vec<Row>; 2]>::default();
            let mut copies = <[VecDeque<Vec<u8>>; 2]>::default();
            let (mut sent, mut got) = (<[Vec<Vec<u8>>; 2]>::default(), <[Vec<Vec<u8>>; 2]>::default());
            let last = [(0, 6), (1, 6), (0, 7), (1, 7)];
            for (i, (me, step)) in steps.into_iter().chain(last).enumerate() {
                match step {
                    0..3 => {
                        sent[1 - me].push(i.to_string().into_bytes());
                        match both[me].send(i.to_string().into_bytes(), step > 0) {
                            Outgoing::Sealed(sealed) => copies[1 - me].push_back(sealed),
                            Outgoing::Rows(rows) => tables[1 - me].extend(rows),
                        }
                    }
                    3..5 => {
                        if let Some(Opened::Letter(letter)) = copies[me].pop_front().map(|copy| both[me].open(copy)) {
                            got[me].push(letter);
                        }
                    }
                    5 => drop(copies[me].pop_front()),
                    6 => tables[1 - me].extend(both[me].beat()),
                    _ => got[me].extend(read_all(&mut both[me], std::mem::take(&mut tables[me]))),
                }
            }
            prop_assert_eq!(got, sent);
        }
    }
}
