//! Corrects a profile's sampled allocation by its spot check.

use observer_events::event::sample::{Frame, FunctionKind, Sample, UNSAMPLED};
use observer_events::event::stack::StackEnd;

use crate::session::jvm::{CheckedSample, Correction, Registry};

pub fn correct(sample: &mut Sample, checked: CheckedSample, tid: u32, registry: &mut Registry) -> Option<()> {
    let (thread, value) = (registry.threads.get(&tid)?, sample.value.as_mut()?);
    let bias = &mut registry.jvms.get_mut(&thread.instance)?.profile_bias;
    let stack =
        (!matches!(sample.end, StackEnd::Broken(_))).then(|| (sample.frames.clone(), sample.end.clone()));
    let (class, stack) = match bias.correct(&thread.state.thread, checked, value.amount, stack)? {
        Correction::Like(object, stack) => (object.class, stack),
        Correction::Unsampled(object) => {
            (object.class, (vec![Frame::named(FunctionKind::Unknown, UNSAMPLED)], StackEnd::Complete))
        }
    };
    (value.class, (sample.frames, sample.end)) = (Some(class), stack);
    Some(())
}
