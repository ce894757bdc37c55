//! The server's sandbox. A command can bring it down, and a client can't be asked to start the server again.

use std::sync::{Arc, Mutex};

use sandpen::{Answer, Builder, Error, Sandbox};
use sandpen_policy::Request;

use super::lock;
use crate::named::{self, Listing};
use crate::output::say;

pub struct Current {
    /// The request is taken out when the server stops.
    state: Mutex<(Arc<Sandbox>, Option<Request>)>,
    /// Lets `sandpen ps`, `allow` and `stop` reach it.
    listing: Mutex<Option<Listing>>,
}

impl Current {
    pub fn start(request: Request) -> Result<Self, Error> {
        let sandbox = build(request.clone())?;
        Ok(Self { listing: named::list(&sandbox).into(), state: Mutex::new((sandbox, Some(request))) })
    }

    pub fn get(&self) -> Arc<Sandbox> {
        lock(&self.state).0.clone()
    }

    /// Puts a new sandbox in the place of this one, unless another call has.
    pub fn renew(&self, ended: &Arc<Sandbox>) -> Result<(), Error> {
        if let (sandbox, Some(request)) = &mut *lock(&self.state)
            && Arc::ptr_eq(sandbox, ended)
        {
            // It still holds the published ports.
            sandbox.end();
            let mut listing = lock(&self.listing);
            *listing = None;
            *sandbox = build(request.clone())?;
            *listing = named::list(sandbox);
        }
        Ok(())
    }

    pub fn end(&self) {
        let (sandbox, request) = &mut *lock(&self.state);
        *request = None;
        *lock(&self.listing) = None;
        sandbox.end();
    }
}

fn build(request: Request) -> Result<Arc<Sandbox>, Error> {
    // Each call brings its own way to ask.
    let sandbox = Builder::from(request).approver(|_| Answer::No).build()?;
    sandbox.notices().iter().for_each(say);
    Ok(sandbox.into())
}
