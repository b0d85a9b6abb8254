//! A topic's id and what the user may do with it, which librdkafka tells and the `rdkafka` crate does not.
//!
//! Only the id shows that a topic was deleted and made again, after which its offsets mean other messages.

#![expect(unsafe_code, reason = "the crate has no safe form of this call")]

use std::ffi::{CStr, c_int};
use std::time::Duration;

use rdkafka::bindings::{self as c, rd_kafka_AclOperation_t as Operation};
use rdkafka::client::NativeClient;
use rdkafka::error::RDKafkaErrorCode as Code;

use crate::ANSWER_LIMIT;

const POLL: Duration = Duration::from_millis(20);

#[derive(Debug, Clone)]
pub struct Topic {
    /// Brokers before 2.8 have none.
    pub id: Option<String>,
    pub partitions: i32,
    /// True too where the broker does not say.
    pub may_read: bool,
    pub may_write: bool,
}

/// Frees what librdkafka made.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: each is built with the destructor of its type, and is the pointer's only owner.
            unsafe { self.1(self.0) }
        }
    }
}

/// `gives_up` is asked while the answer is awaited.
pub(crate) fn describe(client: &NativeClient, topic: &CStr, gives_up: impl Fn() -> bool) -> Result<Topic, Code> {
    // SAFETY: the client outlives all that is made here. librdkafka copies the names and the options, and a result's
    // parts live as long as its event, which `read` only borrows from.
    unsafe {
        let queue = Owned(c::rd_kafka_queue_new(client.ptr()), c::rd_kafka_queue_destroy);
        let names = c::rd_kafka_TopicCollection_of_topic_names([topic.as_ptr()].as_mut_ptr(), 1);
        let names = Owned(names, c::rd_kafka_TopicCollection_destroy);
        let options =
            c::rd_kafka_AdminOptions_new(client.ptr(), c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS);
        let options = Owned(options, c::rd_kafka_AdminOptions_destroy);
        let mut unused = [0; 128];
        c::rd_kafka_AdminOptions_set_request_timeout(
            options.0,
            ANSWER_LIMIT.as_millis() as c_int,
            unused.as_mut_ptr(),
            unused.len(),
        );
        drop(Owned(
            c::rd_kafka_AdminOptions_set_include_authorized_operations(options.0, 1),
            c::rd_kafka_error_destroy,
        ));
        c::rd_kafka_DescribeTopics(client.ptr(), names.0, options.0, queue.0);
        loop {
            let event = Owned(c::rd_kafka_queue_poll(queue.0, POLL.as_millis() as c_int), c::rd_kafka_event_destroy);
            if !event.0.is_null() {
                return read(event.0);
            }
            if gives_up() {
                return Err(Code::BrokerTransportFailure);
            }
        }
    }
}

/// # Safety
///
/// The event must be the live result of describing topics.
unsafe fn read(event: *mut c::rd_kafka_event_t) -> Result<Topic, Code> {
    let check = |error| Some(Code::from(error)).filter(|code| *code != Code::NoError).map_or(Ok(()), Err);
    // SAFETY: each pointer comes from the event, and each array has the count that came with it.
    unsafe {
        check(c::rd_kafka_event_error(event))?;
        let (result, mut count) = (c::rd_kafka_event_DescribeTopics_result(event), 0);
        let topics = c::rd_kafka_DescribeTopics_result_topics(result, &raw mut count);
        if count != 1 {
            return Err(Code::BadMessage);
        }
        let topic = *topics;
        // The code of a null error is that of success.
        check(c::rd_kafka_error_code(c::rd_kafka_TopicDescription_error(topic)))?;
        c::rd_kafka_TopicDescription_partitions(topic, &raw mut count);
        let partitions = count as i32;
        let id = c::rd_kafka_TopicDescription_topic_id(topic);
        let id = (c::rd_kafka_Uuid_most_significant_bits(id), c::rd_kafka_Uuid_least_significant_bits(id));
        let operations = c::rd_kafka_TopicDescription_authorized_operations(topic, &raw mut count);
        let may = |wanted| operations.is_null() || std::slice::from_raw_parts(operations, count).contains(&wanted);
        Ok(Topic {
            id: (id != (0, 0)).then(|| format!("{:016x}{:016x}", id.0, id.1)),
            partitions,
            may_read: may(Operation::RD_KAFKA_ACL_OPERATION_READ),
            may_write: may(Operation::RD_KAFKA_ACL_OPERATION_WRITE),
        })
    }
}
