//! From a model's source to its content: locate, download, convert, validate.

use std::{collections::BTreeMap, fs::File};

use futures::{StreamExt, TryStreamExt, future::OptionFuture, stream};

use super::{
    Error,
    convert::Converter,
    download::{Downloads, Expect},
    safetensors,
    source::{Files, Identity, Located, Remote, Settings, Sources, Wish},
    trail::Trail,
    volume::{Hold, Volume, blocking},
};
use crate::{
    api::{Blob, Content, Id, Prompting, Quantization, TrainedModel, names, uri::Uri},
    runtime::ollama::Create,
    sizing::{
        self,
        gguf::{Header, Kind},
    },
};

/// Everything that [`TrainedModel::source`] hashes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub uri: String,
    pub adapter: Option<String>,
    pub quantize: Option<Quantization>,
    pub refresh: Option<String>,
}

impl Request {
    pub fn of(model: &TrainedModel) -> Self {
        Self {
            uri: model.spec.model.storage_uri.clone(),
            adapter: model.spec.adapter.clone(),
            quantize: model.spec.quantize,
            refresh: kube::ResourceExt::annotations(model).get(names::REFRESH).cloned(),
        }
    }
}

pub struct Resolver {
    pub sources: Sources,
    pub downloads: Downloads,
    pub converter: Converter,
    pub volume: Volume,
}

/// One attempt at one request.
pub struct Attempt<'a> {
    pub resolver: &'a Resolver,
    pub request: &'a Request,
    pub trail: &'a Trail,
}

impl Attempt<'_> {
    pub async fn resolve(&self) -> Result<Content, Error> {
        let wish = Wish { tag: None, originals: self.request.quantize.is_some() };
        let model = self.locate(&self.request.uri, wish).await?;
        // Found before anything is downloaded, so that a wrong adapter URI fails at once.
        let adapter = match &self.request.adapter {
            Some(uri) => Some(self.locate(uri, Wish::default()).await.map_err(in_adapter)?.into_adapter()),
            None => model.adapter.map(Files::Gguf),
        };
        let (given, (weights, derived), projector) = futures::try_join!(
            self.prompting(&model.settings),
            self.weights(model.weights),
            maybe(model.projector.as_ref().map(|file| self.get(file, Expect::Gguf))),
        )?;
        let weights_header = self.header(&weights, Kind::Model).await?;
        let projector_header = maybe(projector.as_ref().map(|blob| self.header(blob, Kind::Projector))).await?;
        let adapter = maybe(adapter.map(|files| self.adapter(files, &weights, &weights_header))).await;
        let (adapter, adapter_header) = adapter.map_err(in_adapter)?.unzip();
        let shape = sizing::shape(&weights_header, projector_header.as_ref(), adapter_header.as_ref());
        let prompting = if model.settings.is_empty() { derived } else { given };
        Ok(Content { weights, projector, adapter, shape, prompting })
    }

    /// Brings back pinned blobs, and no others in their place.
    pub async fn refill(&self, pinned: &[Hold]) -> Result<(), Error> {
        let missing = || pinned.iter().map(Hold::name).filter(|digest| self.resolver.volume.find(digest).is_none());
        let uris = std::iter::once(&self.request.uri).chain(&self.request.adapter);
        for uri in uris.filter_map(|uri| uri.parse::<Uri>().ok()) {
            let files: Vec<_> = missing().filter_map(|digest| self.resolver.sources.by_digest(&uri, digest)).collect();
            for file in files {
                match self.get(&file, Expect::Gguf).await {
                    // It came from the other URI, or from a conversion.
                    Ok(_) | Err(Error::NotFound(_)) => {}
                    Err(error) => return Err(Error::Lost(error.into())),
                }
            }
        }
        let outcome = if missing().next().is_some() { self.resolve().await.map(drop) } else { Ok(()) };
        match (missing().next(), outcome) {
            (None, _) => Ok(()),
            (Some(_), Ok(())) => Err(Error::Changed),
            (Some(_), Err(error)) => Err(Error::Lost(error.into())),
        }
    }

    async fn locate(&self, uri: &str, wish: Wish<'_>) -> Result<Located, Error> {
        self.resolver.sources.locate(&uri.parse()?, wish).await
    }

    async fn get(&self, file: &Remote, expect: Expect) -> Result<Blob, Error> {
        // Boxed, since hundreds of attempts may be waiting and each has several of these.
        Box::pin(self.resolver.downloads.get(file, expect, self.request.refresh.as_deref(), self.trail)).await
    }

    async fn prompting(&self, settings: &Settings) -> Result<Prompting, Error> {
        let mut prompting = Prompting::default();
        for (setting, file) in settings {
            setting.check_size(file.size.unwrap_or(0))?;
            let blob = self.get(file, Expect::Anything).await?;
            // A manifest may claim any size for a blob that is here already.
            setting.check_size(blob.size)?;
            setting.apply(&tokio::fs::read(self.resolver.volume.blob_path(&blob.digest)).await?, &mut prompting)?;
        }
        Ok(prompting)
    }

    async fn weights(&self, files: Files) -> Result<(Blob, Prompting), Error> {
        match files {
            Files::Gguf(file) if self.request.quantize.is_none() => {
                Ok((self.get(&file, Expect::Gguf).await?, Prompting::default()))
            }
            Files::Gguf(mut file) => {
                // Ollama must never see a file that has not been validated.
                let blob = self.get(&file, Expect::Gguf).await?;
                self.header(&blob, Kind::Model).await?;
                (file.name, file.identity) = (BASE_FILE.into(), Identity::Digest(blob.digest));
                self.convert(&[file], None).await
            }
            Files::Safetensors(files) => self.convert(&files, None).await,
        }
    }

    async fn adapter(&self, files: Files, base: &Blob, base_header: &Header) -> Result<(Blob, Header), Error> {
        let blob = match files {
            Files::Gguf(file) => self.get(&file, Expect::Gguf).await?,
            Files::Safetensors(files) => self.convert(&files, Some(base)).await?.0,
        };
        let header = self.header(&blob, Kind::Adapter).await?;
        if header.architecture() != base_header.architecture() {
            return Err(Error::NotAModel("it is for another architecture than the model; name its own base".into()));
        }
        Ok((blob, header))
    }

    /// Converts a model, or with a `base` an adapter. The files are not even fetched if that was done before.
    async fn convert(&self, files: &[Remote], base: Option<&Blob>) -> Result<(Blob, Prompting), Error> {
        let quantize = self.request.quantize.filter(|_| base.is_none());
        let identities: Vec<_> = files.iter().map(|file| (&file.name, &file.identity)).collect();
        let key = Id::of(&(identities, base, quantize));
        let (note, hold) = if let Some(known) = self.resolver.converter.known(key) {
            known
        } else {
            let inputs: Vec<_> = files.iter().map(|file| self.conversion_input(file)).collect();
            let blobs: Vec<_> = stream::iter(inputs).buffered(FILES_AT_ONCE).try_collect().await?;
            let inputs = files.iter().zip(blobs).map(|(file, blob)| (file.name.clone(), blob.digest)).collect();
            let (files, adapters) = match base {
                Some(base) => (BTreeMap::from([(BASE_FILE.into(), base.digest.clone())]), Some(inputs)),
                None => (inputs, None),
            };
            self.trail.start_converting();
            self.resolver.converter.convert(key, Create { files, adapters, quantize }).await?
        };
        self.trail.keep(hold);
        Ok((note.blob, note.prompting))
    }

    async fn conversion_input(&self, file: &Remote) -> Result<Blob, Error> {
        let blob = self.get(file, Expect::Anything).await?;
        let (path, size) = (self.resolver.volume.blob_path(&blob.digest), blob.size);
        let is_whole = blocking(move || Ok(safetensors::is_whole(File::open(path)?, size)));
        if file.name.ends_with(".safetensors") && !is_whole.await? {
            let complaint =
                "a .safetensors file is cut short, is not one, or has a header of over 8 MiB; check the upload";
            return Err(Error::NotAModel(complaint.into()));
        }
        Ok(blob)
    }

    async fn header(&self, blob: &Blob, wanted: Kind) -> Result<Header, Error> {
        let header = self.resolver.volume.header(blob).await?;
        let complaint = match (header.kind(), wanted) {
            (found, _) if found == wanted => return Ok(header),
            (Kind::Adapter, Kind::Model) => {
                "the file is a LoRA adapter; put it in spec.adapter and its base in storageUri"
            }
            (_, Kind::Model) => "the file is a vision projector; name the folder that holds it and its model",
            (_, Kind::Adapter) => "the file is not a LoRA adapter",
            (_, Kind::Projector) => "the model's projector is not one; name the model's own file",
        };
        Err(Error::NotAModel(complaint.into()))
    }
}

/// A model in many files leaves some of the downloads for large files to other models.
const FILES_AT_ONCE: usize = 2;
/// Ollama tells a GGUF input by its extension.
const BASE_FILE: &str = "model.gguf";

fn in_adapter(error: Error) -> Error {
    Error::Adapter(error.into())
}

async fn maybe<T>(work: Option<impl Future<Output = Result<T, Error>>>) -> Result<Option<T>, Error> {
    OptionFuture::from(work).await.transpose()
}
