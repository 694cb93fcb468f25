//! Arithmetic on unboxed numbers, shared by the boxed operators and the engine's fast paths.

/// `a % b`, with the dividend's sign. `None` when `b` is 0.
#[inline]
pub fn remainder(a: i64, b: i64) -> Option<i64> {
    (b != 0).then(|| a.wrapping_rem(b))
}

/// `a mod b`, with the divisor's sign. `None` when `b` is 0.
#[inline]
pub fn modulo(a: i64, b: i64) -> Option<i64> {
    remainder(a, b).map(|r| if r != 0 && (r < 0) != (b < 0) { r + b } else { r })
}

#[inline]
pub fn float_modulo(a: f64, b: f64) -> f64 {
    let r = libm::fmod(a, b);
    if r != 0.0 && (r < 0.0) != (b < 0.0) { r + b } else { r }
}

/// `None` on overflow, or when `exponent` is negative.
pub fn pow(base: i64, exponent: i64) -> Option<i64> {
    match (base, u32::try_from(exponent)) {
        (_, Ok(exponent)) => base.checked_pow(exponent),
        (-1..=1, Err(_)) if exponent > 0 => Some(if exponent % 2 == 0 { base * base } else { base }),
        _ => None,
    }
}

/// `None` unless `modulus` is positive.
#[inline]
pub fn mulmod(a: i64, b: i64, modulus: i64) -> Option<i64> {
    (modulus > 0).then(|| match a.checked_mul(b) {
        Some(product) => product.rem_euclid(modulus),
        None => (i128::from(a) * i128::from(b)).rem_euclid(modulus.into()) as i64,
    })
}

/// `None` unless `modulus` is positive and `exponent` is not negative.
pub fn powmod(mut base: i64, exponent: i64, modulus: i64) -> Option<i64> {
    let mut bits = u64::try_from(exponent).ok()?;
    let mut power = mulmod(1, 1, modulus)?;
    while bits != 0 {
        if bits & 1 == 1 {
            power = mulmod(power, base, modulus)?;
        }
        base = mulmod(base, base, modulus)?;
        bits >>= 1;
    }
    Some(power)
}

/// Drops the bits that leave, so a `count` of 64 or more gives 0. `None` when `count` is negative.
#[inline]
pub fn shl(n: i64, count: i64) -> Option<i64> {
    (count >= 0).then(|| if count < 64 { n << count } else { 0 })
}

/// Keeps the sign, so a `count` of 64 or more gives 0 or -1. `None` when `count` is negative.
#[inline]
pub fn shr(n: i64, count: i64) -> Option<i64> {
    (count >= 0).then(|| n >> count.min(63))
}

/// Truncates. `None` for a NaN, or a number that does not fit.
#[inline]
pub fn to_int(x: f64) -> Option<i64> {
    (i64::MIN as f64..-(i64::MIN as f64)).contains(&x).then_some(x as i64)
}

/// The first output of SplitMix64.
#[inline]
fn split_mix(seed: i64) -> u64 {
    let z = (seed as u64).wrapping_add(0x9e37_79b9_7f4a_7c15);
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

#[inline]
pub fn hash(seed: i64) -> i64 {
    (split_mix(seed) >> 1) as i64
}

#[inline]
pub fn random(seed: i64) -> f64 {
    (split_mix(seed) >> 11) as f64 / (1u64 << 53) as f64
}

/// A standard normal variate, by Box and Muller's transform of two uniform ones that `random(seed)` does not share.
pub fn normal(seed: i64) -> f64 {
    let [radial, angular] = [-1, -2].map(|index| random(stream_seed(seed, index)));
    libm::sqrt(-2.0 * libm::log(1.0 - radial)) * libm::cos(std::f64::consts::TAU * angular)
}

/// The seed of `hash(stream, index)` and `random(stream, index)`.
#[inline]
pub fn stream_seed(stream: i64, index: i64) -> i64 {
    hash(stream) ^ index
}
