//! The bodies of OTLP's requests and responses, for its profiles signal.

mod dictionary;
mod schema;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use prost::Message;

use self::dictionary::{Added, Dictionary};
use self::schema::*;
pub use self::schema::{PartialSuccess, Value};
use super::pprof::SampleTypes;
use crate::cost::Measure;
use crate::model::{self, Mode, Projection, Source};
use crate::range::Interval;

/// A request that is being put together.
#[derive(Default)]
pub struct Request {
    resources: Vec<ResourceProfiles>,
    dictionary: Dictionary,
    resource_bytes: usize,
}

fn signed(amount: u64) -> i64 {
    amount.try_into().unwrap_or(i64::MAX)
}

/// A receiver can tell by it that a retry brought a profile twice.
fn random_id() -> Vec<u8> {
    let random = RandomState::new();
    [0, 1].map(|half| random.hash_one(half).to_le_bytes()).concat()
}

impl Request {
    /// Adds a profile for each measure of which the JVM has had any during the `interval`.
    pub fn add(&mut self, resource: &BTreeMap<String, Value>, jvm: &model::Profile, interval: Interval) {
        let mut profiles = Vec::new();
        for each in jvm.with_others().filter(|each| !each.totals.is_empty()) {
            let (projection, mut added) = (Projection::new(each, Mode::User), Added::default());
            let measures = if each.source == Source::Samples {
                &[Measure::Cpu, Measure::Elapsed][..]
            } else {
                &[each.measure]
            };
            for measure in measures {
                let samples = self.samples(&projection, *measure, &mut added);
                if !samples.is_empty() {
                    profiles.push(Profile { samples, ..self.header(each, *measure, jvm.lost, interval) });
                }
            }
        }
        if profiles.is_empty() {
            return;
        }
        let attributes = resource.iter().map(|(key, value)| KeyValue {
            key: key.clone(),
            value: AnyValue { value: Some(value.clone()) },
        });
        let scope =
            InstrumentationScope { name: "jvmscope".into(), version: env!("CARGO_PKG_VERSION").into() };
        let resource = ResourceProfiles {
            resource: Resource { attributes: attributes.collect() },
            scope_profiles: ScopeProfiles { scope, profiles },
        };
        self.resource_bytes += resource.encoded_len();
        self.resources.push(resource);
    }

    /// There is one for each stack and name of a thread.
    fn samples(&mut self, projection: &Projection<'_>, measure: Measure, added: &mut Added) -> Vec<Sample> {
        let (profile, mut amounts) = (projection.profile, BTreeMap::<_, u64>::new());
        for total in profile.totals.iter().filter(|total| measure.of(total.cost) > 0) {
            let name = Value::Text(profile.threads.all[total.thread as usize].name.to_string());
            let key = (
                self.dictionary.stack(projection, total, added),
                self.dictionary.attribute("thread.name", name),
            );
            let amount = amounts.entry(key).or_default();
            *amount = amount.saturating_add(measure.of(total.cost));
        }
        let sample = |((stack_index, thread), amount)| Sample {
            stack_index,
            attribute_indices: vec![thread],
            values: vec![signed(amount)],
        };
        amounts.into_iter().map(sample).collect()
    }

    /// Gives all of a profile but its samples.
    fn header(
        &mut self,
        profile: &model::Profile,
        measure: Measure,
        lost: u64,
        interval: Interval,
    ) -> Profile {
        let (types, dictionary) = (SampleTypes::new(profile, measure), &mut self.dictionary);
        let unit = types.all.iter().find(|(name, ..)| *name == types.default).map_or("", |(_, unit, _)| unit);
        let caveats = [
            profile.is_estimate.then(|| dictionary.attribute("jvmscope.estimate", Value::Flag(true))),
            (lost > 0).then(|| dictionary.attribute("jvmscope.lost", Value::Number(signed(lost)))),
        ];
        Profile {
            sample_type: dictionary.strings.value_type(types.default, unit),
            samples: Vec::new(),
            time_unix_nano: interval.start_ns,
            duration_nano: interval.length_ns(),
            period_type: dictionary.strings.value_type(types.period.0, types.period.1),
            period: types.period.2,
            profile_id: random_id(),
            attribute_indices: caveats.into_iter().flatten().collect(),
        }
    }

    pub fn profile_count(&self) -> u64 {
        self.resources.iter().map(|resource| resource.scope_profiles.profiles.len() as u64).sum()
    }

    pub fn estimated_bytes(&self) -> usize {
        self.resource_bytes + self.dictionary.estimated_bytes()
    }

    pub fn encode(self) -> Vec<u8> {
        let dictionary = Some(self.dictionary.into_message());
        ExportProfilesServiceRequest { resource_profiles: self.resources, dictionary }.encode_to_vec()
    }
}

/// Reads the body of a success. `None` means that it is no OTLP response.
pub fn read_success(body: &[u8]) -> Option<PartialSuccess> {
    Some(ExportProfilesServiceResponse::decode(body).ok()?.partial_success.unwrap_or_default())
}

/// Reads the message in the body of a failure.
pub fn read_failure(body: &[u8]) -> Option<String> {
    Some(Status::decode(body).ok()?.message)
}
