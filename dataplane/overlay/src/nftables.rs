//! Tables of nftables, each replaced whole in one transaction, and only if it differs.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use netlink_bindings::{
    nftables::{
        Chained, CmpOps, CtKeys, FibFlags, MetaKeys, Nfgenmsg, PayloadBase, PushExprListAttrs, Registers, Request,
        SetFlags, TableFlags, VerdictCode,
    },
    traits::Pusher,
    utils::{IterableChunks, NLA_F_NESTED, find_attr},
};
use netlink_socket2::{NetlinkSocket, ReplyError};
use tombolo_api::dataplane::short_hash;

use crate::{
    attribute::{octets, put},
    links::MAX_LEARNED,
};

const REGISTER: u32 = Registers::Reg1 as u32;
// From linux/netfilter/nf_tables.h. The library has wrong numbers for the first two, and lacks `dynset` and `limit`.
const NFT_FIB_RESULT_OIF: u32 = 1;
const NFTA_LOOKUP_SREG: u16 = 2;
const NFTA_EXPR_DATA: u16 = 2;
const NFTA_DYNSET_SET_NAME: u16 = 1;
const NFTA_DYNSET_OP: u16 = 3;
const NFTA_DYNSET_SREG_KEY: u16 = 4;
const NFTA_DYNSET_TIMEOUT: u16 = 6;
const NFT_DYNSET_OP_UPDATE: u32 = 1;
const NFTA_LIMIT_RATE: u16 = 1;
const NFTA_LIMIT_UNIT: u16 = 2;
const NFTA_LIMIT_BURST: u16 = 3;
const NFTA_LIMIT_TYPE: u16 = 4;
const NFTA_LIMIT_FLAGS: u16 = 5;
const NFT_LIMIT_F_INV: u32 = 1;
const NFTA_SET_DESC: u16 = 9;
const NFTA_SET_DESC_SIZE: u16 = 1;
const NFTA_SET_ELEM_KEY: u16 = 1;
const NFTA_DATA_VALUE: u16 = 1;

/// Ends the name of a table that only this process can change.
const LOCKED: &str = "-locked";
/// A list of elements must fit one attribute, of 64 KiB.
const ELEMENTS_PER_MESSAGE: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum Family {
    Inet = libc::NFPROTO_INET as u8,
    Netdev = libc::NFPROTO_NETDEV as u8,
    Bridge = libc::NFPROTO_BRIDGE as u8,
}

#[derive(Debug)]
pub struct Table {
    pub family: Family,
    pub name: String,
    pub sets: Vec<Set>,
    pub chains: Vec<Chain>,
}

#[derive(Clone, Debug)]
pub struct Set {
    pub name: String,
    pub key: Key,
    /// `None` for a set that a rule fills, with at most [`MAX_LEARNED`] keys.
    pub addresses: Option<BTreeSet<IpAddr>>,
}

#[derive(Clone, Copy, Debug)]
pub enum Key {
    Ipv4,
    Ipv6,
    Mac,
    LinkIndex,
}

#[derive(Debug)]
pub struct Chain {
    pub name: &'static str,
    pub hook: i32,
    pub priority: i32,
    /// With their indexes, since a hook may not pass to a new link of the same name.
    pub devices: Vec<(String, u32)>,
    pub rules: Vec<Vec<Expression>>,
}

/// A rule ends at the first comparison that fails. Each compares what was loaded last.
#[derive(Clone, Debug)]
pub enum Expression {
    Meta(MetaKeys),
    Payload {
        base: PayloadBase,
        offset: u32,
        length: u32,
    },
    ConnectionState,
    /// The index of the link on which the packet came if the route to its source leaves by it, and else zero.
    ReversePath,
    Mask(u32),
    Is(Vec<u8>),
    IsNot(Vec<u8>),
    AtLeast(Vec<u8>),
    Below(Vec<u8>),
    In(String),
    /// Matches what exceeds this many a second, after a second's worth at once.
    Over(u32, Unit),
    /// Puts it in a set, for this long.
    Note(String, Duration),
    Untrack,
    Verdict(VerdictCode),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    Packets = 0,
    Bytes = 1,
}

fn header(family: Family) -> Nfgenmsg {
    Nfgenmsg { nfgen_family: family as u8, ..Default::default() }
}

/// As the egress hook is before Linux 5.16.
pub fn is_unsupported(error: &anyhow::Error) -> bool {
    errno(error) == Some(libc::EOPNOTSUPP)
}

fn errno(error: &anyhow::Error) -> Option<i32> {
    error.downcast_ref::<ReplyError>()?.as_io_error().raw_os_error()
}

#[derive(Default)]
pub struct Nftables {
    socket: NetlinkSocket,
    /// The socket that owns each locked table. The kernel deletes the table when that closes.
    owners: BTreeMap<(Family, String), NetlinkSocket>,
    /// As before Linux 5.12.
    cannot_lock: bool,
}

impl Nftables {
    /// Keeps it twice. The plain table outlasts this process, and `nft flush ruleset` spares the locked one.
    pub fn enforce(&mut self, table: Table) -> Result<()> {
        self.ensure(&table)?;
        let locked = Table { name: format!("{}{LOCKED}", table.name), ..table };
        let (comment, key) = (locked.comment(), (locked.family, locked.name.clone()));
        if self.cannot_lock || self.has(&locked, &comment)? {
            return Ok(());
        }
        self.owners.remove(&key);
        match commit(|batch| locked.encode(batch, &comment, TableFlags::Owner as u32)) {
            Ok(owner) => drop(self.owners.insert(key, owner)),
            // The kernel has just taken the same rules, so it is the flag that it does not know.
            Err(error) if matches!(errno(&error), Some(libc::EINVAL | libc::EOPNOTSUPP)) && self.owners.is_empty() => {
                self.cannot_lock = true;
            }
            Err(error) => return Err(error.context(format!("cannot write the nftables table {}", locked.name))),
        }
        Ok(())
    }

    /// Whether it had to be written.
    pub fn ensure(&mut self, table: &Table) -> Result<bool> {
        let comment = table.comment();
        let differs = !self.has(table, &comment)?;
        if differs {
            commit(|batch| table.encode(batch, &comment, 0))
                .with_context(|| format!("cannot write the nftables table {}", table.name))?;
            ensure!(self.has(table, &comment)?, "the nftables table {} is not as it was written", table.name);
            tracing::info!(family = ?table.family, table = table.name, "wrote rules");
        }
        Ok(differs)
    }

    /// Whether such a table has any rules, whichever version wrote them.
    pub fn has_rules(&mut self, family: Family, table: &str) -> Result<bool> {
        Ok(!self.comments(family, table)?.is_empty())
    }

    pub fn keys(&mut self, table: &Table, set: &str) -> Result<Vec<Vec<u8>>> {
        let mut request = Request::new().op_getsetelem_dump(&header(table.family));
        request.encode().push_table_bytes(table.name.as_bytes()).push_set_bytes(set.as_bytes());
        let (mut replies, mut all) = (self.socket.request(&request)?, Vec::new());
        while let Some((_, list)) = replies.recv().transpose()? {
            let elements = IterableChunks::new(list.get_elements()?.get_buf());
            all.extend(
                elements
                    .filter_map(|(_, it)| find_attr(find_attr(it, NFTA_SET_ELEM_KEY)?, NFTA_DATA_VALUE).map(Vec::from)),
            );
        }
        Ok(all)
    }

    /// Deletes each table that is not `wanted`, and its locked copy.
    pub fn retain(&mut self, wanted: impl Fn(&str) -> bool) -> Result<()> {
        let wanted = |name: &str| wanted(name.strip_suffix(LOCKED).unwrap_or(name));
        self.owners.retain(|(_, name), _| wanted(name));
        let request = Request::new().op_gettable_dump(&Nfgenmsg::default());
        let (mut replies, mut stale) = (self.socket.request(&request)?, Vec::new());
        while let Some((header, table)) = replies.recv().transpose()? {
            let name = table.get_name()?;
            stale.extend((!wanted(&name.to_string_lossy())).then(|| (header.nfgen_family, name.to_owned())));
        }
        stale.into_iter().try_for_each(|(nfgen_family, name)| {
            tracing::info!(table = ?name, "deleting rules");
            let header = Nfgenmsg { nfgen_family, ..Default::default() };
            commit(|batch| drop(batch.request().op_deltable_do(&header).encode().push_name(&name))).map(drop)
        })
    }

    /// A set that we fill is constant, so the rules tell for the whole.
    fn has(&mut self, table: &Table, comment: &[u8]) -> Result<bool> {
        let count = table.chains.iter().map(|chain| chain.rules.len()).sum();
        Ok(self.comments(table.family, &table.name)? == vec![comment; count] && !self.is_dormant(table)?)
    }

    fn is_dormant(&mut self, table: &Table) -> Result<bool> {
        let mut request = Request::new().op_gettable_do(&header(table.family));
        request.encode().push_name_bytes(table.name.as_bytes());
        let (mut replies, mut flags) = (self.socket.request(&request)?, 0);
        while let Some(reply) = replies.recv() {
            match reply {
                Ok((_, table)) => flags = table.get_flags()?,
                // One with no rules may be missing.
                Err(error) if error.as_io_error().raw_os_error() == Some(libc::ENOENT) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(flags & TableFlags::Dormant as u32 != 0)
    }

    /// One for each rule.
    fn comments(&mut self, family: Family, table: &str) -> Result<Vec<Vec<u8>>> {
        let mut request = Request::new().op_getrule_dump(&header(family));
        request.encode().push_table_bytes(table.as_bytes());
        let (mut replies, mut rules) = (self.socket.request(&request)?, Vec::new());
        while let Some((_, rule)) = replies.recv().transpose()? {
            rules.push(rule.get_userdata().unwrap_or_default().to_vec());
        }
        Ok(rules)
    }
}

/// Returns its socket. It has one of its own, since a failure leaves replies unread.
fn commit(fill: impl FnOnce(&mut Chained<'static>)) -> Result<NetlinkSocket> {
    let mut subsystem = Nfgenmsg::new();
    subsystem.set_res_id(libc::NFNL_SUBSYS_NFTABLES as u16);
    let (mut batch, mut socket) = (Chained::new(1), NetlinkSocket::new());
    batch.request().op_batch_begin_do(&subsystem);
    fill(&mut batch);
    batch.request().op_batch_end_do(&subsystem);
    socket.request_chained(&batch.finalize())?.recv_all()?;
    Ok(socket)
}

impl Table {
    /// A hash of it all, which each rule carries in the form that `nft` prints as a comment.
    fn comment(&self) -> Vec<u8> {
        let hash = short_hash(format!("{self:?}").as_bytes());
        [&[0, hash.len() as u8 + 1], hash.as_bytes(), &[0]].concat()
    }

    fn encode(&self, batch: &mut Chained<'_>, comment: &[u8], flags: u32) {
        let (header, table) = (&header(self.family), self.name.as_bytes());
        // Adding it first lets the deletion succeed whether or not it was there.
        batch.request().set_create().op_newtable_do(header).encode().push_name_bytes(table);
        batch.request().op_deltable_do(header).encode().push_name_bytes(table);
        batch.request().set_create().op_newtable_do(header).encode().push_name_bytes(table).push_flags(flags);
        for (id, Set { name, key, addresses }) in (1..).zip(&self.sets) {
            // The types are nft's, for printing.
            let (key_type, key_len) = match key {
                Key::Ipv4 => (7, 4),
                Key::Ipv6 => (8, 16),
                Key::Mac => (9, 6),
                Key::LinkIndex => (20, 4),
            };
            let mut request = batch.request().set_create().op_newset_do(header);
            let set = request.encode().push_table_bytes(table).push_name_bytes(name.as_bytes()).push_id(id);
            let flags = if addresses.is_some() {
                SetFlags::Constant as u32
            } else {
                SetFlags::Eval as u32 | SetFlags::Timeout as u32
            };
            let mut set = set.push_flags(flags).push_key_type(key_type).push_key_len(key_len);
            if addresses.is_none() {
                let mut description = Vec::new();
                put(&mut description, NFTA_SET_DESC_SIZE, &MAX_LEARNED.to_be_bytes());
                put(&mut set, NFTA_SET_DESC | NLA_F_NESTED, &description);
            }
            drop(set);
            for chunk in Vec::from_iter(addresses.iter().flatten()).chunks(ELEMENTS_PER_MESSAGE) {
                let mut request = batch.request().set_create().op_newsetelem_do(header);
                let list = request.encode().push_table_bytes(table).push_set_bytes(name.as_bytes()).nested_elements();
                chunk.iter().fold(list, |list, it| {
                    list.nested_elem().nested_key().push_value(&octets(**it)).end_nested().end_nested()
                });
            }
        }
        for Chain { name, hook, priority, devices, rules } in &self.chains {
            let mut request = batch.request().set_create().op_newchain_do(header);
            let chain = request.encode().push_table_bytes(table).push_name_bytes(name.as_bytes()).push_type(c"filter");
            let hook = chain.nested_hook().push_num(hook.cast_unsigned()).push_priority(*priority);
            if devices.is_empty() {
                drop(hook);
            } else {
                devices.iter().fold(hook.nested_devs(), |list, (name, _)| list.push_name_bytes(name.as_bytes()));
            }
            for expressions in rules {
                let mut request = batch.request().set_create().set_append().op_newrule_do(header);
                let rule =
                    request.encode().push_table_bytes(table).push_chain_bytes(name.as_bytes()).push_userdata(comment);
                expressions.iter().fold(rule.nested_expressions(), |list, expression| expression.encode(list));
            }
        }
    }
}

impl Expression {
    fn encode<P: Pusher>(&self, list: PushExprListAttrs<P>) -> PushExprListAttrs<P> {
        let element = list.nested_elem();
        let filled = match self {
            Self::Untrack => return element.push_name(c"notrack").end_nested(),
            Self::Note(set, timeout) => {
                let (mut element, mut data) = (element.push_name(c"dynset"), Vec::new());
                put(&mut data, NFTA_DYNSET_SET_NAME, format!("{set}\0").as_bytes());
                put(&mut data, NFTA_DYNSET_OP, &NFT_DYNSET_OP_UPDATE.to_be_bytes());
                put(&mut data, NFTA_DYNSET_SREG_KEY, &REGISTER.to_be_bytes());
                put(&mut data, NFTA_DYNSET_TIMEOUT, &(timeout.as_millis() as u64).to_be_bytes());
                put(&mut element, NFTA_EXPR_DATA | NLA_F_NESTED, &data);
                return element.end_nested();
            }
            Self::Over(rate, unit) => {
                let (mut element, mut data) = (element.push_name(c"limit"), Vec::new());
                // A limit in bytes has a second's worth besides its burst.
                let burst = if *unit == Unit::Packets { *rate } else { 0 };
                put(&mut data, NFTA_LIMIT_RATE, &u64::from(*rate).to_be_bytes());
                put(&mut data, NFTA_LIMIT_UNIT, &1_u64.to_be_bytes());
                put(&mut data, NFTA_LIMIT_BURST, &burst.to_be_bytes());
                put(&mut data, NFTA_LIMIT_TYPE, &(*unit as u32).to_be_bytes());
                put(&mut data, NFTA_LIMIT_FLAGS, &NFT_LIMIT_F_INV.to_be_bytes());
                put(&mut element, NFTA_EXPR_DATA | NLA_F_NESTED, &data);
                return element.end_nested();
            }
            Self::Meta(key) => element.nested_data_meta().push_dreg(REGISTER).push_key(*key as u32).end_nested(),
            Self::Payload { base, offset, length } => {
                let load = element.nested_data_payload().push_dreg(REGISTER);
                load.push_base(*base as u32).push_offset(*offset).push_len(*length).end_nested()
            }
            Self::ConnectionState => {
                element.nested_data_ct().push_dreg(REGISTER).push_key(CtKeys::State as u32).end_nested()
            }
            Self::ReversePath => {
                let load = element.nested_data_fib().push_dreg(REGISTER).push_result(NFT_FIB_RESULT_OIF);
                load.push_flags(FibFlags::Saddr as u32 | FibFlags::Iif as u32).end_nested()
            }
            Self::Mask(mask) => {
                let bitwise = element.nested_data_bitwise().push_sreg(REGISTER).push_dreg(REGISTER).push_len(4);
                let masked = bitwise.nested_mask().push_value(&mask.to_ne_bytes()).end_nested();
                masked.nested_xor().push_value(&[0; 4]).end_nested().end_nested()
            }
            Self::Is(value) | Self::IsNot(value) | Self::AtLeast(value) | Self::Below(value) => {
                let operator = match self {
                    Self::IsNot(_) => CmpOps::Neq,
                    Self::AtLeast(_) => CmpOps::Gte,
                    Self::Below(_) => CmpOps::Lt,
                    _ => CmpOps::Eq,
                };
                let comparison = element.nested_data_cmp().push_sreg(REGISTER).push_op(operator as u32);
                comparison.nested_data().push_value(value).end_nested().end_nested()
            }
            Self::In(set) => {
                let mut lookup = element.nested_data_lookup().push_set_bytes(set.as_bytes());
                put(&mut lookup, NFTA_LOOKUP_SREG, &REGISTER.to_be_bytes());
                lookup.end_nested()
            }
            Self::Verdict(code) => {
                let data = element.nested_data_immediate().push_dreg(Registers::RegVerdict as u32).nested_data();
                data.nested_verdict().push_code(*code as u32).end_nested().end_nested().end_nested()
            }
        };
        filled.end_nested()
    }
}
