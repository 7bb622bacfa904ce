//! Decimal numbers, read exactly. An `f64` would lose a quarter of a microsecond of a time since 1970.

/// The number `digits` × 10^`exponent`.
#[derive(Clone, Copy, Debug)]
pub struct Decimal {
    pub digits: i128,
    exponent: i32,
}

impl Decimal {
    /// Reads a number such as `-12.5` or `1.7e+09`. Decimals beyond the first 30 digits or so are dropped.
    #[inline]
    pub fn parse(text: &[u8]) -> Option<Self> {
        Self::parse_plain(text).or_else(|| Self::parse_any(text))
    }

    /// Nearly all numbers have no sign or exponent, and fit in 64 bits, which is several times faster.
    #[inline]
    fn parse_plain(text: &[u8]) -> Option<Self> {
        if !(1..=19).contains(&text.len()) {
            return None;
        }
        let (mut digits, mut exponent) = (0u64, 0);
        for (at, &byte) in text.iter().enumerate() {
            match byte.wrapping_sub(b'0') {
                digit @ 0..=9 => digits = digits * 10 + u64::from(digit),
                _ if byte == b'.' && exponent == 0 && at + 1 < text.len() => {
                    exponent = at as i32 + 1 - text.len() as i32
                }
                _ => return None,
            }
        }
        Some(Self { digits: digits.into(), exponent })
    }

    #[inline(never)]
    fn parse_any(text: &[u8]) -> Option<Self> {
        let (sign, text) = match text {
            [b'-', rest @ ..] => (-1, rest),
            [b'+', rest @ ..] => (1, rest),
            _ => (1, text),
        };
        text.strip_prefix(b".").unwrap_or(text).first().filter(|first| first.is_ascii_digit())?;
        let (mut digits, mut exponent, mut is_fraction) = (0, 0, false);
        for (at, &byte) in text.iter().enumerate() {
            match byte {
                b'0'..=b'9' if digits < 1 << 100 => {
                    digits = digits * 10 + i128::from(byte - b'0');
                    exponent -= i32::from(is_fraction);
                }
                b'0'..=b'9' if is_fraction => {}
                b'.' if !is_fraction => is_fraction = true,
                b'e' | b'E' => {
                    exponent += i32::from(str::from_utf8(&text[at + 1..]).ok()?.parse::<i16>().ok()?);
                    break;
                }
                _ => return None,
            }
        }
        Some(Self { digits: sign * digits, exponent })
    }

    /// The number times 10^`scale`, rounded half away from zero. `None` if that overflows.
    #[inline]
    pub fn rounded(self, scale: i32) -> Option<i128> {
        self.scaled(scale, |unit| self.digits.signum() * unit / 2)
    }

    /// The number times 10^`scale`, without its fraction. `None` if that overflows.
    #[inline]
    pub fn truncated(self, scale: i32) -> Option<i128> {
        self.scaled(scale, |_| 0)
    }

    #[inline]
    fn scaled(self, scale: i32, rounding: impl Fn(i128) -> i128) -> Option<i128> {
        let shift = self.exponent + scale;
        let unit = || 10u128.checked_pow(shift.unsigned_abs()).and_then(|unit| i128::try_from(unit).ok());
        match shift {
            0 => Some(self.digits),
            1.. => self.digits.checked_mul(unit()?),
            _ => Some(unit().map_or(0, |unit| (self.digits + rounding(unit)) / unit)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Decimal;

    #[test]
    fn plain_numbers_are_read_as_all_others() {
        let fields = |number: Decimal| (number.digits, number.exponent);
        for length in 1..=21 {
            for (at, other) in (0..length).flat_map(|at| b".09/:e- \xff".map(|other| (at, other))) {
                for digits in [b"999999999999999999999", b"102938475601928374650"] {
                    let mut text = digits[..length].to_vec();
                    text[at] = other;
                    assert_eq!(Decimal::parse(&text).map(fields), Decimal::parse_any(&text).map(fields), "{text:?}");
                }
            }
        }
    }
}
