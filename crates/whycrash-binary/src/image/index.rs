//! Finds an address among many in two or three reads, where a binary search takes twenty.

/// Hardly any slice holds more addresses.
const FEW: usize = 6;

/// Sorted addresses.
#[derive(Clone, Debug, Default)]
pub struct AddressIndex {
    addresses: Vec<u64>,
    /// For each equal slice of the addresses' span: how many lie before it.
    before: Vec<u32>,
    shift: u32,
}

impl AddressIndex {
    /// `addresses` are in order.
    pub fn new(addresses: Vec<u64>) -> Self {
        let (first, last) = (addresses.first().map_or(0, |&first| first), addresses.last().map_or(0, |&last| last));
        let shift = ((last - first) / (addresses.len() as u64 + 1)).max(1).ilog2();
        let mut before = vec![0; ((last - first) >> shift) as usize + 2];
        addresses.iter().for_each(|address| before[((address - first) >> shift) as usize + 1] += 1);
        (1..before.len()).for_each(|slice| before[slice] += before[slice - 1]);
        Self { addresses, before, shift }
    }

    /// The position of `address`.
    #[inline]
    pub fn find(&self, address: u64) -> Option<u32> {
        let slice = usize::try_from(address.checked_sub(*self.addresses.first()?)? >> self.shift).ok()?;
        let &[start, end] = self.before.get(slice..)?.first_chunk()?;
        let addresses = &self.addresses[start as usize..];
        // How many a slice holds could not be predicted, so a fixed number are compared without a branch.
        let lower = match addresses.first_chunk::<FEW>() {
            Some(few) if few[FEW - 1] >= address => few.iter().filter(|&&other| other < address).count(),
            _ => addresses[..(end - start) as usize].partition_point(|&other| other < address),
        };
        (addresses.get(lower) == Some(&address)).then_some(start + lower as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_each_address_and_no_other() {
        for addresses in [
            vec![],
            vec![7],
            vec![0, 1, 2],
            vec![16, 32, 33, 4096, 1 << 55],
            (100..120).chain((200..4000).step_by(90)).collect(),
        ] {
            let index = AddressIndex::new(addresses.clone());
            for address in (0..5000).chain([(1 << 55) - 1, 1 << 55, (1 << 55) + 1, u64::MAX]) {
                assert_eq!(index.find(address), addresses.binary_search(&address).ok().map(|found| found as u32));
            }
        }
    }
}
