//! Collects samples and prints their medians and ranges.

/// Values with their units.
pub type Samples = Vec<(&'static str, f64)>;

#[derive(Default)]
pub struct Report {
    rows: Vec<Row>,
}

struct Row {
    workload: String,
    contender: String,
    /// The unit, or the reason why there are no samples.
    label: String,
    samples: Vec<f64>,
}

impl Report {
    pub fn add(&mut self, workload: &str, contender: &str, unit: &str, value: f64) {
        eprintln!("{workload} {contender}: {} {unit}", short(value));
        self.row(workload, contender, unit).samples.push(value);
    }

    pub fn add_all(&mut self, workload: &str, contender: &str, samples: Samples) {
        samples.into_iter().for_each(|(unit, value)| self.add(workload, contender, unit, value));
    }

    pub fn cannot(&mut self, workload: &str, contender: &str, why: &str) {
        self.row(workload, contender, why);
    }

    fn row(&mut self, workload: &str, contender: &str, label: &str) -> &mut Row {
        let same = |r: &Row| r.workload == workload && r.contender == contender && r.label == label;
        let at = self.rows.iter().position(same).unwrap_or_else(|| {
            self.rows.push(Row {
                workload: workload.into(),
                contender: contender.into(),
                label: label.into(),
                samples: Vec::new(),
            });
            self.rows.len() - 1
        });
        &mut self.rows[at]
    }

    pub fn print(mut self) {
        self.rows.sort_by(|a, b| a.workload.cmp(&b.workload));
        println!("| workload | contender | median | range | unit | n |\n|---|---|---|---|---|---|");
        for Row { workload, contender, label, mut samples } in self.rows {
            samples.sort_by(f64::total_cmp);
            let n = samples.len();
            if n == 0 {
                println!("| {workload} | {contender} | cannot: {label} | | | |");
                continue;
            }
            let median = short((samples[(n - 1) / 2] + samples[n / 2]) / 2.0);
            let (low, high) = (short(samples[0]), short(samples[n - 1]));
            println!("| {workload} | {contender} | {median} | {low}-{high} | {label} | {n} |");
        }
    }
}

fn short(value: f64) -> String {
    match value {
        1e6.. => format!("{:.2}M", value / 1e6),
        1e4.. => format!("{:.1}k", value / 1e3),
        100.0.. => format!("{value:.0}"),
        _ => format!("{value:.2}"),
    }
}
