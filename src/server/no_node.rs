//! Stands in for `node.rs` in a build without clusters.

use super::failure::Answer;
use crate::{Store, Ticket};

pub(super) enum Node {}

pub(super) enum NodeSession {}

impl Node {
    pub fn store(&self) -> Store {
        match *self {}
    }
}

impl NodeSession {
    pub fn new(node: &Node) -> Self {
        match *node {}
    }

    pub fn begin_round(&mut self) -> Store {
        match *self {}
    }

    pub fn is_leading(&self) -> bool {
        match *self {}
    }

    pub fn admit(&mut self, _: bool) -> Answer {
        match *self {}
    }

    pub async fn confirm(&self, _: Ticket<()>) -> (Answer, bool) {
        match *self {}
    }

    pub fn is_outdated(&self) -> bool {
        match *self {}
    }

    pub async fn until_outdated(&mut self) {
        match *self {}
    }
}
