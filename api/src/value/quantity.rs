//! Kubernetes' resource quantities, which the API server respells: `0.5` comes back as `500m`.

const DECIMAL: [(&str, i32); 10] =
    [("n", -9), ("u", -6), ("m", -3), ("", 0), ("k", 3), ("M", 6), ("G", 9), ("T", 12), ("P", 15), ("E", 18)];
const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// In thousandths, rounded up as the API server rounds a pod's resources. `None` if malformed, negative or huge.
pub fn millis(text: &str) -> Option<u128> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, suffix) =
        text.split_at_checked(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()))?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let (shift, exponent) = match BINARY.iter().position(|binary| *binary == suffix) {
        Some(index) => (10 * (index + 1), 0),
        None => match DECIMAL.iter().find(|(decimal, _)| *decimal == suffix) {
            Some((_, exponent)) => (0, *exponent),
            None => (0, suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?.into()),
        },
    };
    let exponent = exponent + 3 - i32::from(u8::try_from(fraction.len()).ok()?);
    let (scaled, power) = (digits.checked_mul(1 << shift)?, 10u128.checked_pow(exponent.unsigned_abs())?);
    if exponent < 0 { Some(scaled.div_ceil(power)) } else { scaled.checked_mul(power) }
}

#[cfg(test)]
mod tests {
    use super::millis;

    #[test]
    fn spellings_of_one_amount_agree() {
        for (one, other) in [("0.5", "500m"), ("1.5Gi", "1536Mi"), ("1e3", "1k"), ("+.0001", "1m"), ("2E", "2000P")] {
            assert_eq!(millis(one).unwrap(), millis(other).unwrap(), "{one}");
        }
        assert_eq!(millis("1Ki"), Some(1_024_000));
    }

    #[test]
    fn what_is_no_quantity_has_no_amount() {
        for text in ["", "Mi", "64MB", "1 Gi", "-1", "1.2.3", "1e", "1e99", "é"] {
            assert_eq!(millis(text), None, "{text}");
        }
    }
}
