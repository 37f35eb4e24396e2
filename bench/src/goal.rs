//! What fngate must reach in a row.

use crate::{contender::Kind, series::Series};

pub enum Goal {
    /// At least this many times as cheap as the best of these contenders.
    Lead(f64, &'static [Kind]),
    /// The row's main figure is at most this.
    AtMost(f64),
    /// One of these is enough.
    Any(Vec<Goal>),
}

pub struct Verdict {
    pub met: bool,
    /// The figure beside the goal.
    pub account: String,
}

impl Goal {
    /// `None` if a contender that would decide it did not run.
    pub fn judge(&self, subject: &Series, row: &[Series]) -> Option<Verdict> {
        match self {
            Self::Lead(goal, rivals) => {
                let leads = rivals.iter().map(|&kind| {
                    let rival = row.iter().find(|series| series.contender.kind == kind)?;
                    Some((subject.lead_over(rival), kind))
                });
                let leads = leads.collect::<Option<Vec<_>>>()?;
                let (lead, rival) = leads.into_iter().min_by(|a, b| a.0.total_cmp(&b.0))?;
                let account = format!("{lead:.3}x {rival} (goal {goal})");
                Some(Verdict { met: lead >= *goal, account })
            }
            Self::AtMost(goal) => {
                let cost = subject.cost();
                Some(Verdict {
                    met: cost <= *goal,
                    account: format!("{cost:.2} (goal at most {goal})"),
                })
            }
            Self::Any(goals) => {
                let verdicts: Vec<_> =
                    goals.iter().filter_map(|goal| goal.judge(subject, row)).collect();
                let met = verdicts.iter().any(|verdict| verdict.met);
                let accounts: Vec<_> =
                    verdicts.into_iter().map(|verdict| verdict.account).collect();
                (met || accounts.len() == goals.len())
                    .then(|| Verdict { met, account: accounts.join(" or ") })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::contender::{Contender, Kind::*};

    #[test]
    fn goals_are_judged_by_round_against_the_best_rival() {
        let series = |kind, costs: [f64; 3]| Series {
            contender: Contender { kind, program: "".into(), build: 0 },
            costs: costs.into(),
            details: Vec::new(),
        };
        let row = [
            series(Fngate, [10.0, 20.0, 40.0]),
            series(Nginx, [15.0, 90.0, 60.0]),
            series(Haproxy, [12.0, 24.0, 48.0]),
        ];
        let met = |goal: Goal| goal.judge(&row[0], &row).map(|verdict| verdict.met);
        assert_eq!(met(Goal::Lead(1.5, &[Nginx])), Some(true));
        assert_eq!(met(Goal::Lead(1.6, &[Nginx])), Some(false));
        assert_eq!(met(Goal::Lead(1.5, &[Nginx, Haproxy])), Some(false));
        assert_eq!(met(Goal::Any(vec![Goal::AtMost(19.0), Goal::AtMost(20.0)])), Some(true));
        assert_eq!(met(Goal::Any(vec![Goal::AtMost(19.0), Goal::Lead(0.85, &[Relay])])), None);
    }
}
