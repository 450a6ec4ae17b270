//! Functions that change how the job ends.

use super::{Answer, Scalar, Session, Type, Value};
use crate::end::{Request, Setting};

pub(super) static JOB_LISTEN: Scalar =
    Scalar::new("job_listen", 0..=1, Type::Boolean, |session, args| {
        if let [grace] = args {
            session.job().set_grace(grace.duration("the grace")?);
        }
        session.job().listen()?;
        Ok(true.into())
    });

pub(super) static JOB_CLEANUP: Scalar =
    Scalar::new("job_cleanup", 0..=0, Type::Boolean, |session, _| Ok(session.cleanup().into()));

pub(super) static END_JOB: Scalar =
    Scalar::new("end_job", 0..=2, Type::Boolean, |session, args| {
        let mode = args.first().map(|mode| mode.required_text("the mode")?.parse()).transpose()?;
        let delay = args.get(1).map(|delay| delay.duration("the delay")).transpose()?;
        session.job().request_end(Request {
            mode: mode.unwrap_or_default(),
            delay,
            ..Request::default()
        });
        Ok(true.into())
    });

pub(super) static JOB_CONFIG: Scalar = Scalar::new("job_config", 1..=2, Type::Text, config);

fn config(session: &Session, args: &[Value<'_>]) -> Answer {
    let key = args[0].required_text("the key")?;
    let value = args.get(1).map(|value| value.required_text("the value")).transpose()?;
    // The guard belongs to the connection; the other settings belong to the job.
    if key.parse::<Setting>()? == Setting::Guard {
        if let Some(value) = value {
            session.set_guard(Setting::parse_switch(&value)?);
        }
        return Ok(Setting::show_switch(session.is_guarded()).into());
    }
    if let Some(value) = value {
        session.job().set_config(&key, &value)?;
    }
    Ok(session.job().config(&key)?.into())
}
