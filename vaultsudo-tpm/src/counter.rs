//! NV counters. The TPM starts a new one above every counter that it has deleted, so deleting one
//! and defining it again never lowers it.

use anyhow::{Context, Result, ensure};
use tss_esapi::attributes::NvIndexAttributes;
use tss_esapi::constants::{NvIndexType, Tss2ResponseCodeKind as Code};
use tss_esapi::handles::{NvIndexHandle, NvIndexTpmHandle};
use tss_esapi::interface_types::resource_handles::{NvAuth, Provision};
use tss_esapi::structures::NvPublic;

use crate::chip::{Chip, SHA256, Secret, code};

const BYTES: u16 = 8;

struct Found {
    handle: NvIndexHandle,
    /// A counter has no value until its first increment.
    has_value: bool,
}

impl Chip {
    pub fn read(&mut self, index: u32) -> Result<Option<u64>> {
        let found = self.find(index)?.filter(|found| found.has_value);
        found.map(|found| self.value(found.handle)).transpose()
    }

    pub fn create(&mut self, index: u32) -> Result<u64> {
        let handle = match self.find(index)? {
            Some(Found { handle, has_value: true }) => return self.value(handle),
            Some(found) => found.handle,
            None => {
                let public = template(index, false)?;
                self.salted(Secret::None, |tpm| tpm.nv_define_space(Provision::Owner, None, public))
                    .context("cannot make a counter")?
            }
        };
        self.increment(handle)?;
        self.value(handle)
    }

    pub fn advance(&mut self, index: u32, to: u64) -> Result<()> {
        let Found { handle, .. } = self.find(index)?.context("the counter is gone")?;
        let value = self.value(handle)?;
        if value == to {
            return Ok(());
        }
        ensure!(value.checked_add(1) == Some(to), "the counter is at {value}, not just below {to}");
        self.increment(handle)
    }

    pub fn delete(&mut self, index: u32) -> Result<()> {
        let Some(Found { handle, .. }) = self.find(index)? else { return Ok(()) };
        self.salted(Secret::None, |tpm| tpm.nv_undefine_space(Provision::Owner, handle))
            .context("cannot delete the counter")
    }

    fn find(&mut self, index: u32) -> Result<Option<Found>> {
        let handle = match self.context.tr_from_tpm_public(NvIndexTpmHandle::new(index)?.into()) {
            Err(error) if code(&error) == Some(Code::Handle) => return Ok(None),
            handle => NvIndexHandle::from(handle.context("cannot look for the counter")?),
        };
        // Again, as only an answer within a session cannot be forged.
        let (public, _) = self.salted(Secret::Out, |tpm| tpm.nv_read_public(handle))?;
        let has_value = public.attributes().written();
        // An ordinary index could be given any value.
        ensure!(
            public == template(index, has_value)?,
            "NV index {index:#010x} is not the counter that VaultSudo defines"
        );
        Ok(Some(Found { handle, has_value }))
    }

    fn value(&mut self, handle: NvIndexHandle) -> Result<u64> {
        let bytes = self
            .salted(Secret::None, |tpm| tpm.nv_read(NvAuth::NvIndex(handle), handle, BYTES, 0))
            .context("cannot read the counter")?;
        Ok(u64::from_be_bytes(bytes.value().try_into()?))
    }

    fn increment(&mut self, handle: NvIndexHandle) -> Result<()> {
        self.salted(Secret::None, |tpm| tpm.nv_increment(NvAuth::NvIndex(handle), handle))
            .context("cannot increment the counter")
    }
}

/// Not "orderly": such a counter leaps ahead after a power cut, which would look like a rollback.
fn template(index: u32, written: bool) -> Result<NvPublic> {
    let attributes = NvIndexAttributes::builder()
        .with_nv_index_type(NvIndexType::Counter)
        .with_auth_read(true)
        .with_auth_write(true)
        .with_no_da(true)
        .with_written(written);
    Ok(NvPublic::builder()
        .with_nv_index(NvIndexTpmHandle::new(index)?)
        .with_index_name_algorithm(SHA256)
        .with_index_attributes(attributes.build()?)
        .with_data_area_size(BYTES.into())
        .build()?)
}
