//! Seeded input for the tests of small parsers.

const PIECES: [&str; 32] = [
    "0",
    "1",
    "7",
    "12",
    "31",
    "32",
    "60",
    "255",
    "256",
    "9999",
    "65536",
    "99999999999999999999",
    " ",
    "\n",
    "\0",
    "-",
    "+",
    ".",
    "..",
    ",",
    "/",
    "*",
    "#",
    "?",
    "@",
    ":",
    "L",
    "W",
    "T",
    "dec",
    "é",
    "٣",
];

/// A generator for each trial: `quick` of them, unless `JOBEND_TEST_TRIALS` asks for a long run.
pub(crate) fn trials(quick: u64) -> impl Iterator<Item = fastrand::Rng> {
    let count = std::env::var("JOBEND_TEST_TRIALS").map_or(quick, |count| count.parse().unwrap());
    (0..count).map(fastrand::Rng::with_seed)
}

/// One of the samples, with a few characters dropped, added or replaced.
pub(crate) fn mangled(random: &mut fastrand::Rng, samples: &[&str]) -> String {
    let mut text: Vec<char> = samples[random.usize(..samples.len())].chars().collect();
    for _ in 0..random.usize(1..4) {
        let start = random.usize(..=text.len());
        let end = text.len().min(start + random.usize(..3));
        let piece = if random.u8(..4) == 0 { "" } else { PIECES[random.usize(..PIECES.len())] };
        text.splice(start..end, piece.chars());
    }
    String::from_iter(text)
}
