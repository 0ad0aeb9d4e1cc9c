from .api import (
    acompare as acompare,
    adry_run as adry_run,
    adry_run_compare as adry_run_compare,
    aoptimize as aoptimize,
    compare as compare,
    dry_run as dry_run,
    dry_run_compare as dry_run_compare,
    optimize as optimize,
    read_options as read_options,
    stream as stream,
)
from .backend import Backend as Backend, Limits as Limits, Request as Request
from .context import Context as Context
from .data.augment import Augment as Augment
from .errors import VipcopError as VipcopError, VipcopWarning as VipcopWarning
from .estimators import ContextClassifier as ContextClassifier, ContextRegressor as ContextRegressor
from .result import Result as Result, load as load
from .runtime.budget import Budget as Budget
from .runtime.connection import connect as connect
from .runtime.progress import Progress as Progress
from .runtime.scorer import Score as Score, Scorer as Scorer
from .search.ensemble import Ensemble as Ensemble
from .search.full import Full as Full
from .search.guided import Guided as Guided
from .search.kmeans import Kmeans as Kmeans
from .search.routed import Routed as Routed
from .search.sizing import AutoRows as AutoRows
from .search.vipcop import Vipcop as Vipcop
from .study.money import Price as Price
