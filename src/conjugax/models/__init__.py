"""The models. Importing this package registers them all."""

from conjugax.models.autoencoders.deep_markov import DeepMarkov
from conjugax.models.autoencoders.flds import FLDS
from conjugax.models.autoencoders.svae import SVAE
from conjugax.models.autoencoders.vae import VAE
from conjugax.models.crf import CRF
from conjugax.models.factor.cca import CCA
from conjugax.models.factor.factor_analysis import PPCA, FactorAnalysis
from conjugax.models.factorial.model import FactorialHMM
from conjugax.models.keypoints.model import KeypointSLDS
from conjugax.models.sbn.model import HMSBN, TSBN
from conjugax.models.state_space.lds import LDS
from conjugax.models.state_space.slds import SLDS
from conjugax.models.switching import emissions, transitions
from conjugax.models.switching.hmm import ARHMM, GLMHMM, HMM, HSMM, IOHMM
from conjugax.models.switching.mixtures import GMM, MixtureOfExperts
from conjugax.models.topics.lda import LDA

__all__ = [
    "ARHMM",
    "CCA",
    "CRF",
    "FLDS",
    "GLMHMM",
    "GMM",
    "HMM",
    "HMSBN",
    "HSMM",
    "IOHMM",
    "LDA",
    "LDS",
    "PPCA",
    "SLDS",
    "SVAE",
    "TSBN",
    "VAE",
    "DeepMarkov",
    "FactorAnalysis",
    "FactorialHMM",
    "KeypointSLDS",
    "MixtureOfExperts",
    "emissions",
    "transitions",
]
